"""Distances and mappings from narrow bands, against the plain recursion and the whole table."""

import numpy as np
import pytest

import structlens_fast as sl
from structlens_fast.compat.apted import APTED, Config, PerEditOperationConfig, helpers
from tests.references import trees as reference
from tests.similar_trees import SHAPES, edited, shaped, unit_cost
from tests.trees.test_similar import LABELS, by_tables

COSTS = ["unequal", "free deletions", "some free nodes", "per node", "forbidden"]


def costs_of(rng, kind, a, b):
    """Return arrays of the costs. Equal labels are free to pair, so that the trees are close."""
    differ = np.array(a.labels)[:, None] != np.array(b.labels)
    delete, insert = (rng.choice([0.5, 0.7, 1, 3], len(tree)) for tree in (a, b))
    rename = differ * rng.choice([0.25, 1.5, 9], differ.shape)
    if kind == "unequal":
        return np.full(len(a), 0.5), np.full(len(b), 2.0), 1.5 * differ
    if kind == "free deletions":
        delete[:] = 0
    if kind == "some free nodes":
        delete[rng.random(len(a)) < 0.03] = 0
        insert[rng.random(len(b)) < 0.03] = 0
    if kind == "forbidden":
        rename[differ] = np.inf
    return delete, insert, rename


def by_the_whole_table(a, b, delete, insert, rename):
    """No band is certain to do if every deletion and insertion is free.

    So this hangs as many free leaves as the trees have nodes from a new root beside each.
    """
    spare = max(len(a), len(b))
    heads = [np.r_[0, np.where(np.arange(len(t)), t.heads + 1, 0), [0] * spare] for t in (a, b)]
    renames = np.pad(rename, (1, spare), constant_values=np.inf)
    costs = sl.EditCosts(np.pad(delete, (1, spare)), np.pad(insert, (1, spare)), renames)
    return sl.tree_edit_distance(*heads, costs=costs)


def check(a, b, arrays, wanted):
    def rename(i, j):
        return arrays[2][i, j]

    for costs in (sl.EditCosts(*arrays), sl.EditCosts(*arrays[:2], rename)):
        distance, pairs = sl.tree_edit_mapping(a.heads, b.heads, costs=costs)
        assert distance == sl.tree_edit_distance(a.heads, b.heads, costs=costs)
        assert distance == pytest.approx(wanted, rel=1e-12)
        assert reference.mapping_cost(pairs, *arrays) == pytest.approx(wanted, rel=1e-12)
        # A cutoff gives the narrowest band that must hold the answer, however small the trees.
        for cutoff in (distance, np.nextafter(distance, 0), distance / 2):
            found = sl.tree_edit_distance(a.heads, b.heads, costs=costs, cutoff=cutoff)
            assert found == (distance if distance <= cutoff else cutoff + 1)
    assert reference.is_mapping(a.heads, b.heads, pairs)


@pytest.mark.parametrize("kind", COSTS)
def test_small_trees_equal_the_recursion(rng, kind):
    for trial in range(120):
        a = shaped(rng, SHAPES[trial % len(SHAPES)], rng.integers(1, 16), LABELS[trial % 3])
        b = edited(rng, a, rng.integers(5))
        arrays = costs_of(rng, kind, a, b)
        check(a, b, arrays, reference.weighted_edit(a.heads, b.heads, *arrays))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_equals_the_whole_table(rng, shape, labels):
    for kind in COSTS:
        a = shaped(rng, shape, rng.integers(50, 90), labels)
        b = edited(rng, a, rng.integers(8), moves=rng.integers(2))
        arrays = costs_of(rng, kind, a, b)
        check(a, b, arrays, by_the_whole_table(a, b, *arrays))


@pytest.mark.parametrize("labels", [1, 2])
@pytest.mark.parametrize("shape", ["random", "binary", "left comb", "right comb"])
def test_repetitive_trees_with_unit_costs(rng, shape, labels):
    for edits in (6, 40, 150):
        a = shaped(rng, shape, 1500, labels)
        b = edited(rng, a, edits)
        wanted = by_tables(a, b)
        distance, pairs = sl.tree_edit_mapping(a, b)
        assert distance == wanted == unit_cost(a, b, pairs) == sl.tree_edit_distance(a, b)
        assert sl.tree_edit_distance(a, b, costs=sl.EditCosts(0.5, 0.5, 0.5)) == wanted / 2
        for cutoff in (wanted, wanted // 2):
            assert sl.tree_edit_distance(a, b, cutoff=cutoff) == min(wanted, cutoff + 1)


@pytest.mark.parametrize("shape", ["left comb", "zigzag"])
def test_a_small_distance_is_not_refused_however_repetitive_the_trees(rng, shape):
    a = shaped(rng, shape, 100_000 if shape == "left comb" else 20_000, 1)
    b = edited(rng, a, 12)
    distance, pairs = sl.tree_edit_mapping(a, b)
    assert abs(len(a) - len(b)) <= distance == unit_cost(a, b, pairs) <= 12
    assert sl.tree_edit_distance(a, b, costs=sl.EditCosts(2, 2, 2)) == 2 * distance


def test_a_function_is_asked_only_about_pairs_near_each_other(rng):
    """So many pairs also take the costs from a hash table, through its growth."""
    size = 20_000
    heads = shaped(rng, "random", size, 1).heads
    asked = []

    def rename(i, j):
        asked.append((i, j))
        return 0.5 if i != j or i % 4000 == 0 else 0

    distance, pairs = sl.tree_edit_mapping(heads, heads, costs=sl.EditCosts(rename=rename))
    assert (distance, len(pairs)) == (2.5, size)
    assert size <= len(asked) == len(set(asked)) < 3 * size


def test_unrelated_trees_ask_each_pair_at_most_once(rng):
    """These outgrow the hash table."""
    a, b = (shaped(rng, "random", 130, 1).heads for _ in range(2))
    table = rng.random((130, 130))
    asked = []
    costs = sl.EditCosts(rename=lambda i, j: asked.append((i, j)) or table[i, j])
    expected = sl.tree_edit_distance(a, b, costs=sl.EditCosts(rename=table))
    assert sl.tree_edit_distance(a, b, costs=costs) == expected
    assert len(asked) == len(set(asked))


def test_a_pair_is_solved_rightly_after_its_function_has_failed_once():
    class FailsOnce(Config):
        has_failed = False

        def rename(self, node1, node2):
            if not self.has_failed:
                self.has_failed = True
                raise KeyboardInterrupt
            return super().rename(node1, node2)

    pair = APTED(*map(helpers.Tree.from_text, ("{a{b}{c}}", "{a{b}{x}}")), FailsOnce())
    with pytest.raises(KeyboardInterrupt):
        pair.compute_edit_distance()
    assert pair.compute_edit_distance() == 1


def test_constant_costs_read_each_name_once():
    reads = []

    class Node:
        def __init__(self, name, children=()):
            self.given, self.children = name, children

        @property
        def name(self):
            reads.append(self)
            return self.given

    a, b = (Node("root", [Node(name) for name in names]) for names in ("abcdef", "axcde"))
    found = APTED(a, b, PerEditOperationConfig(2, 3, 4)).compute_edit_distance()
    assert (found, type(found), len(reads)) == (6, int, 13)
