import json
from pathlib import Path

import numpy as np
import pytest

import structlens_fast as sl
from tests.references import trees as reference

TREES = Path(__file__).parents[1] / "data" / "trees"
EXPECTED = json.loads((TREES / "expected.json").read_text())


@pytest.mark.parametrize(
    ("method", "slow"), [("zhang-shasha", reference.tree_edit), ("top-down", reference.top_down)]
)
@pytest.mark.parametrize("hold", [list, np.array], ids=["read by the binding", "read by Python"])
def test_random_trees_equal_the_reference(isa, rng, method, slow, hold):
    for _ in range(200):
        a, b = (reference.random_tree(rng, rng.integers(1, 22)) for _ in range(2))
        alphabet = rng.choice([1, 3, 20])
        x, y = (rng.integers(alphabet, size=len(tree)) for tree in (a, b))
        found = sl.tree_edit_distance(a, b, labels_a=hold(x), labels_b=hold(y), method=method)
        assert found == slow(reference.nested(a, x), reference.nested(b, y))


def test_nesting_deeper_than_one_vector(isa, rng):
    a, b = reference.zigzag(75), reference.zigzag(71)
    x, y = rng.integers(3, size=75), rng.integers(3, size=71)
    expected = reference.tree_edit(reference.nested(a, x), reference.nested(b, y))
    assert sl.tree_edit_distance(a, b, labels_a=x, labels_b=y) == expected


@pytest.mark.parametrize("name", EXPECTED)
def test_real_trees(isa, name):
    heads = np.load(TREES / name)
    for pair in EXPECTED[name]["pairs"]:
        a, b = heads[pair["layers"]]
        assert sl.tree_edit_distance(a, b) == pair["zhang_shasha"]
        assert sl.tree_edit_distance(a, b, method="top-down") == pair["top_down"]
        assert sl.edge_edit_distance(a, b) == pair["edge_edit"]


@pytest.mark.parametrize(("alphabet", "expected"), [(1, 2870), (7, 4551), (500, 5494)])
def test_repeated_labels_in_trees_of_several_blocks(isa, alphabet, expected):
    """The distances are x-ted 0.2.0's."""
    a, b = np.load(TREES / "smollm2-135m_4096.npy")[[2, 28]]
    labels = np.arange(len(a)) % alphabet
    assert sl.tree_edit_distance(a, b, labels_a=labels, labels_b=labels) == expected


def test_every_way_to_hold_a_pair_gives_one_distance(rng):
    ways = [
        np.ndarray.tolist,
        tuple,
        np.int32,
        np.int64,
        np.uint8,
        lambda heads: heads.astype(">i4"),
        lambda heads: np.repeat(heads, 2)[::2],
        lambda heads: np.append(heads, -1),
    ]
    for nodes in (1, 2, 31, 32, 33):
        a, b = (np.array(reference.random_tree(rng, nodes)) for _ in range(2))
        labels = [int(label) for label in rng.integers(nodes, size=nodes)]
        expected = reference.tree_edit(
            reference.nested(a, labels), reference.nested(b, range(nodes))
        )
        for hold in ways:
            assert sl.tree_edit_distance(hold(a), hold(b), labels_a=labels) == expected


def test_worked_examples():
    assert sl.tree_edit_distance([0, 0, 1, 2], [0, 0, 0, 2]) == 2
    assert sl.tree_edit_distance([0, 0, 1, 2], [0, 0, 0, 2], method="top-down") == 4
    assert sl.tree_edit_distance([0, 0, 1, 1], [0, 0, 0, 2], labels_a="abxy", labels_b="axby") == 2
    assert sl.tree_edit_distance([0, 0, -1], [0, 0]) == 0


@pytest.mark.parametrize("method", ["zhang-shasha", "top-down"])
def test_scores_past_16_bits_and_long_chains(method):
    chain = np.maximum(np.arange(33_000) - 1, 0)
    assert sl.tree_edit_distance(chain, chain[:-5], method=method) == 5


def test_a_large_pair_of_unrelated_zigzags_is_refused():
    with pytest.raises(ValueError, match="past the limits"):
        sl.tree_edit_distance(*[reference.zigzag(16_001)] * 2, labels_a="x" * 16_001)


def test_matrices_hold_each_pair(isa):
    heads = np.load(TREES / "gpt2_1024.npy")[:6, :500]
    for matrix, distance in [
        (sl.tree_edit_matrix, sl.tree_edit_distance),
        (sl.edge_edit_matrix, sl.edge_edit_distance),
    ]:
        expected = [[distance(a, b) for b in heads] for a in heads]
        assert matrix(heads, threads=3).tolist() == expected


def test_edges_equal_set_differences(rng):
    for _ in range(100):
        a, b = (reference.random_tree(rng, rng.integers(1, 40)) for _ in range(2))
        x, y = reference.edges(a), reference.edges(b)
        removed, added = sl.edge_diff(a, b)
        assert list(map(tuple, removed)) == sorted(x - y)
        assert list(map(tuple, added)) == sorted(y - x)
        assert sl.edge_edit_distance(a, b) == len(x ^ y)


@pytest.mark.parametrize("function", [sl.tree_edit_distance, sl.edge_edit_distance, sl.edge_diff])
@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([0, 5], "node 1 has head 5"),
        ([0, 2**32], "out of range"),
        (np.array([0, 2**32]), "out of range"),
        ([False, False], "integer"),
        (np.ma.array([0, 0], mask=[0, 1]), "masked"),
        ([-1, 0], "node 0 has head -1"),
        ([0, 2, 1], "cycle"),
        ([0.0, 0.0], "integer"),
        ([], "no nodes"),
        ([[0]], "shape"),
    ],
)
def test_bad_heads(function, heads, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function([0, 0], heads)


def test_bad_options():
    with pytest.raises(ValueError, match="several roots"):
        sl.tree_edit_distance([0, 1], [0])
    with pytest.raises(ValueError, match="3 labels for 2 nodes"):
        sl.tree_edit_distance([0, 0], [0], labels_a="abc")
    with pytest.raises(ValueError, match="unknown method 'apted'"):
        sl.tree_edit_matrix([[0]], method="apted")
