"""Weighted distances, mappings, and distances between lists."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import structlens_fast as sl
from tests.references import trees as reference
from tests.references.trees import zigzag


def random_costs(rng, n, m):
    """Asymmetric and not metric, with ties, forbidden pairs, and renames dearer than both."""
    draw = rng.choice([rng.random, lambda shape: rng.integers(3, size=shape) / 1])
    rename = draw((n, m)) * rng.choice([1, 4])
    rename[rng.random((n, m)) < rng.choice([0, 0.4])] = rng.choice([np.inf, 1e300])
    return draw(n), draw(m), rename


def test_distances_equal_the_recursion_and_mappings_cost_them(rng):
    for _ in range(400):
        a, b = (reference.random_tree(rng, rng.integers(1, 14)) for _ in range(2))
        costs = random_costs(rng, len(a), len(b))
        expected = pytest.approx(reference.weighted_edit(a, b, *costs), rel=1e-12)
        distance, pairs = sl.tree_edit_mapping(a, b, costs=sl.EditCosts(*costs))
        assert distance == sl.tree_edit_distance(a, b, costs=sl.EditCosts(*costs)) == expected
        assert reference.is_mapping(a, b, pairs)
        assert reference.mapping_cost(pairs, *costs) == expected
        assert (np.diff(pairs[:, 0]) > 0).all()


def test_unit_mappings_cost_the_distance_of_both_kernels(isa, rng):
    for most in [4] * 30 + [15] * 100 + [150] * 20:
        a, b = (reference.random_tree(rng, rng.integers(1, most)) for _ in range(2))
        x, y = (rng.integers(rng.integers(1, 9), size=len(tree)) for tree in (a, b))
        given = {"labels_a": x, "labels_b": y}
        distance, pairs = sl.tree_edit_mapping(a, b, **given)
        weighted = sl.tree_edit_distance(a, b, costs=sl.EditCosts(), **given)
        assert (type(distance), type(weighted)) == (int, float)
        assert distance == weighted == sl.tree_edit_distance(a, b, **given)
        assert reference.is_mapping(a, b, pairs)
        ones = np.ones(len(a)), np.ones(len(b))
        assert reference.mapping_cost(pairs, *ones, x[:, None] != y) == distance


@pytest.mark.parametrize("costs", [None, sl.EditCosts()])
def test_deep_and_long_trees_are_mapped(costs):
    chain = np.maximum(np.arange(70_000) - 1, 0)
    distance, pairs = sl.tree_edit_mapping(chain, [0, 0, 1], labels_b=[5, 9, 69_000], costs=costs)
    assert (distance, pairs.tolist()) == (69_997, [[5, 0], [9, 1], [69_000, 2]])


def test_functions_are_called_once_for_each_distinct_label_or_pair(rng):
    calls = Counter()

    def counted(name, function):
        return lambda *labels: calls.update([(name, *labels)]) or function(*labels)

    costs = sl.EditCosts(
        counted("delete", lambda x: 1 + x),
        counted("insert", lambda y: Fraction(y, 3)),
        counted("rename", lambda x, y: abs(x - 2 * y) + 0.25),
    )
    forests = [
        [sl.Tree(reference.random_tree(rng, n), rng.integers(4, size=n)) for n in sizes]
        for sizes in ([1, 5, 9], [8, 3])
    ]
    found = sl.tree_edit_cdist(*forests, costs=costs, threads=2)
    assert set(calls.values()) == {1}
    for (i, j), distance in np.ndenumerate(found):
        a, b = forests[0][i], forests[1][j]
        rename = abs(a.labels[:, None] - 2 * b.labels) + 0.25
        expected = reference.weighted_edit(a.heads, b.heads, 1 + a.labels, b.labels / 3, rename)
        assert distance == pytest.approx(expected)


def test_a_constant_rename_spares_equal_labels():
    a, b = sl.Tree.from_brackets("{a{b}{c}}"), sl.Tree.from_brackets("{a{x}{c}{d}}")
    assert sl.tree_edit_distance(a, b, costs=sl.EditCosts(2, 3, 0.5)) == 3.5
    assert sl.tree_edit_distance(a, b, costs=sl.EditCosts(2, 3, np.inf)) == 8
    assert sl.tree_edit_distance(b, a, costs=sl.EditCosts(2, 3, np.inf)) == 7
    padded = sl.EditCosts([1, 7, 100], 1, [[0], [9], [0]])
    assert sl.tree_edit_distance([0, 0, -1], [0], costs=padded) == 7


@pytest.mark.parametrize("options", [{}, {"method": "top-down"}, {"costs": sl.EditCosts(1, 2, 4)}])
def test_cdist_is_each_pairs_distance(rng, options):
    sizes = rng.integers(1, 120, 15)
    trees = [sl.Tree(reference.random_tree(rng, n), rng.choice(list("abc"), n)) for n in sizes]
    rows, columns = [[0, 0, 1], *trees[:8]], trees[6:]
    expected = [[sl.tree_edit_distance(a, b, **options) for b in columns] for a in rows]
    assert_array_equal(sl.tree_edit_cdist(iter(rows), columns, threads=3, **options), expected)
    assert sl.tree_edit_cdist([], columns, **options).shape == (0, 9)


@pytest.mark.parametrize(
    ("costs", "error", "message"),
    [
        (sl.EditCosts(delete=-1), ValueError, "delete cost is -1"),
        (sl.EditCosts(insert=[0, np.nan]), ValueError, "insert cost of 1 is NaN"),
        (sl.EditCosts(rename=lambda x, y: x - y), ValueError, "rename cost of 0 and 1 is -1"),
        (sl.EditCosts(rename=np.ones((2, 3))), ValueError, r"shape \[3, 2\], not \[2, 3\]"),
        (sl.EditCosts(rename=lambda x, y: None), TypeError, "must be a number, not None"),
        (sl.EditCosts(delete=lambda x: "1"), TypeError, "must be a number, not '1'"),
        (sl.EditCosts(np.inf), ValueError, "no mapping"),
        ((1, 1, 1), TypeError, "must be an EditCosts"),
    ],
)
def test_bad_costs(costs, error, message):
    with pytest.raises(error, match=message):
        sl.tree_edit_mapping([0, 0, 0], [0, 0], costs=costs)


def test_other_refusals():
    never = sl.EditCosts(rename=lambda x, y: pytest.fail("called for a pair past the limits"))
    for a, b in ([zigzag(4001), zigzag(2001)], [np.zeros(20_000, int), np.zeros(10_000, int)]):
        for function in (sl.tree_edit_distance, sl.tree_edit_mapping):
            with pytest.raises(ValueError, match="past the limits"):
                function(a, b, costs=never)
    with pytest.raises(ValueError, match="past the limit"):
        sl.tree_edit_mapping(*[np.zeros(50_000, int)] * 2, labels_a="x" * 50_000)
    with pytest.raises(ValueError, match="takes no costs"):
        sl.tree_edit_distance([0], [0], costs=sl.EditCosts(), method="top-down")
    with pytest.raises(ValueError, match="a number or a function"):
        sl.tree_edit_cdist([[0], [0]], [[0]], costs=sl.EditCosts(delete=[1]))


def test_a_cost_that_rounds_below_zero_is_zero():
    costs = sl.EditCosts(rename=lambda x, y: -1.2e-7 if x == y else 1)
    assert sl.tree_edit_distance([0, 0], [0, 0], labels_a="ab", labels_b="ac", costs=costs) == 1


def test_cdist_refuses_a_late_pair_before_it_starts():
    """The first pair alone would take a minute."""
    firsts = [zigzag(2801), sl.Tree(zigzag(24_001), [-1] * 24_001)]
    with pytest.raises(ValueError, match="past the limits"):
        sl.tree_edit_cdist(firsts, [sl.Tree(zigzag(2801), [-2] * 2801), zigzag(12_001)], threads=1)
