import math

import numpy as np
import pytest

import structlens_fast as sl
from structlens_fast.trees.chunks import chunk_cover, contiguous_cover
from tests.references.trees import random_tree
from tests.trees.test_edit import EXPECTED, TREES


def brute_force(heads, size, min_support, order):
    supporters = {}
    for layer, tree in enumerate(heads):
        level = {frozenset([(node, node)]) for node in range(len(tree))}
        for _ in range(size - 1):
            level = {
                pattern | {(node, head)}
                for pattern in level
                for node, head in enumerate(tree)
                if head in dict(pattern) and node not in dict(pattern)
            }
        for pattern in level:
            supporters.setdefault(pattern, []).append(layer)

    def preorder(pattern, node, depth=0):
        children = sorted(child for child, head in pattern if head == node != child)
        return [(-depth, node), *(x for c in children for x in preorder(pattern, c, depth + 1))]

    def rank(pattern):
        layers, root = supporters[pattern], next(n for n, head in pattern if n == head)
        absence = max(np.diff(layers), default=0) if order == "absence" else 0
        return -absence, -len(layers), root, layers, preorder(pattern, root)

    frequent = sorted((p for p in supporters if len(supporters[p]) >= min_support), key=rank)
    return [sl.Subtree(*zip(*sorted(p), strict=True), tuple(supporters[p])) for p in frequent]


def related_trees(rng, layers, n, forward):
    pool = [random_tree(rng, n, shuffle=False) for _ in range(3)]
    heads = np.array([np.choose(rng.choice(3, n, p=[0.6, 0.3, 0.1]), pool) for _ in range(layers)])
    for tree in [] if forward else heads:
        node = previous = rng.integers(n)
        while True:
            above, tree[node] = tree[node], previous  # reverses the path to the old root
            if above == node:
                break
            node, previous = above, node
    return heads.tolist()


@pytest.mark.parametrize("order", ["support", "absence"])
@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize("layers", [1, 3, 8, 70, 200])
def test_small_forests_equal_brute_force(rng, layers, forward, order):
    for _ in range(25 if layers < 10 else 5):
        heads = related_trees(rng, layers, rng.integers(1, 11), forward)
        size, support = rng.integers(1, 7), rng.integers(1, 4)
        expected = brute_force(heads, size, support, order)
        assert sl.count_frequent_subtrees(heads, size, support) == len(expected)
        for top in (3, 10_000):
            assert sl.frequent_subtrees(heads, size, support, top, order=order) == expected[:top]


def distinct_among(patterns):
    kept, taken = [], set()
    for pattern in patterns:
        if len(taken.intersection(pattern.nodes)) < len(pattern.nodes) / 2:
            kept.append(pattern)
            taken.update(pattern.nodes)
    return kept


@pytest.mark.parametrize("order", ["support", "absence"])
@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize("layers", [1, 4, 9, 70])
def test_distinct_patterns_equal_a_filter_over_all(rng, layers, forward, order):
    for _ in range(25 if layers < 10 else 3):
        heads = related_trees(rng, layers, rng.integers(1, 24), forward)
        size, support = rng.integers(1, 7), rng.integers(1, 4)
        expected = distinct_among(sl.frequent_subtrees(heads, size, support, 10**6, order=order))
        for top in (2, 100):
            found = sl.frequent_subtrees(heads, size, support, top, order=order, distinct=True)
            assert found == expected[:top]


def test_distinct_patterns_of_a_wide_node_are_found_without_listing_its_variants():
    found = sl.frequent_subtrees(np.zeros((3, 2000), dtype=int), top=3, distinct=True)
    assert [pattern.nodes for pattern in found] == [
        (0, 1, 2, 3, 4, 5, 6, 7),
        (0, 1, 2, 8, 9, 10, 11, 12),
        (0, 1, 2, 13, 14, 15, 16, 17),
    ]


@pytest.mark.parametrize("forward", [True, False])
def test_the_contiguous_cover_is_that_of_all_frequent_contiguous_patterns(rng, forward):
    for _ in range(40):
        heads = np.array(related_trees(rng, 5, rng.integers(1, 12), forward), dtype=np.int32)
        size, support = rng.integers(1, 6), rng.integers(1, 4)
        expected = np.zeros(heads.shape, dtype=bool)
        for pattern in brute_force(heads.tolist(), size, support, "support"):
            if pattern.contiguous:
                expected[np.ix_(pattern.layers, pattern.nodes)] = True
        np.testing.assert_array_equal(contiguous_cover(heads, size, support), expected)


@pytest.mark.parametrize("name", EXPECTED)
def test_real_trees(name):
    heads = np.load(TREES / name)
    for size, count in EXPECTED[name]["subtrees_with_support_2"].items():
        assert sl.count_frequent_subtrees(heads, size=int(size)) == count
    longest = sl.frequent_subtrees(heads, order="absence")[0]
    assert longest.absence_interval == EXPECTED[name]["longest_absence_of_8_nodes"]


def test_a_wide_node_counts_past_64_bits_and_is_not_listed():
    heads = np.zeros((5, 5000), dtype=int)
    heads[1:4, -1] = 1
    assert sl.count_frequent_subtrees(heads[[0, 4]], size=12) == math.comb(4999, 11)
    (rare,) = sl.frequent_subtrees(heads, top=1, order="absence")
    assert (rare.nodes, rare.layers) == ((*range(7), 4999), (0, 4))


def test_one_island_keeps_its_layer_numbers():
    heads = [[0, 0, 1], [0, 0, 1], [0, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert sl.frequent_subtrees(heads, 3, layers=[1, 2, 3]) == [
        sl.Subtree((0, 1, 2), (0, 0, 0), (2, 3))
    ]


def test_printing():
    pattern = sl.Subtree((1, 2, 3), (1, 1, 1), (2, 3, 6, 8, 9))
    assert pattern.s_expression(["", " The", "(A)", "\n"]) == "(1_The(2_[A])(3_\\n))"
    assert (pattern.absence_interval, pattern.support, pattern.contiguous) == (3, 5, True)


def test_chunks_follow_their_definition(rng):
    for _ in range(100):
        heads, size = random_tree(rng, rng.integers(1, 20), rng.random() < 0.3), rng.integers(1, 6)
        windows = [range(start, start + size) for start in range(len(heads) - size + 1)]
        chunks = [w for w in windows if sum(heads[token] in w for token in w) >= size - 1]
        covered, count = chunk_cover(heads, size)
        assert (set(np.flatnonzero(covered)), count) == (set().union(*chunks), len(chunks))


@pytest.mark.parametrize(
    "options", [{"size": 0}, {"size": 33}, {"min_support": 0}, {"top": -1}, {"order": "x"}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sl.frequent_subtrees([[0, 0]], **options)
