"""Every shortcut for similar trees, against the full tables, which test_corridor.py holds."""

import copy
import pickle
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import structlens_fast as sl
from structlens_fast import _core
from structlens_fast.trees.labels import Preparer
from tests.references import trees as reference
from tests.similar_trees import SHAPES, edited, records, shaped, unit_cost

LABELS = [1, 2, 30]
ZIGZAG = sl.Tree(
    shaped(np.random.default_rng(0), "zigzag", 4000, 1).heads, [f"z{n}" for n in range(4000)]
)


def by_tables(a, b):
    return _core.table_distance(*Preparer([]).each([a, b], "trees"), False, _core.NO_CUTOFF)


def beside_the_zigzag(tree, is_first):
    """Hangs `tree` and the zigzag from a new root. Returns that, and where `tree` starts in it."""
    parts = [tree, ZIGZAG] if is_first else [ZIGZAG, tree]
    heads, labels = [0], ["root"]
    for part in parts:
        is_root = part.heads == np.arange(len(part))
        heads += np.where(is_root, 0, part.heads + len(heads)).tolist()
        labels += part.labels
    return sl.Tree(np.array(heads), labels), 1 if is_first else 1 + len(ZIGZAG)


def searched(a, b, is_first):
    """The distance, as a function of the cutoff, and the mapping, without the whole table.

    The same zigzag beside both trees keeps their distance, and puts the tables past their limits.
    """
    (large_a, start), (large_b, _) = (beside_the_zigzag(tree, is_first) for tree in (a, b))
    distance, pairs = sl.tree_edit_mapping(large_a, large_b)
    is_inside = (start <= pairs[:, 0]) & (pairs[:, 0] < start + len(a))
    assert np.count_nonzero(~is_inside) == 1 + len(ZIGZAG)
    return partial(sl.tree_edit_distance, large_a, large_b), (distance, pairs[is_inside] - start)


def test_the_tables_cannot_stand_in_for_the_search():
    pair = Preparer([]).each([ZIGZAG, ZIGZAG], "trees")
    with pytest.raises(ValueError, match="limit"):
        _core.table_distance(*pair, False, _core.NO_CUTOFF)


def assert_is_optimal(a, b, found, wanted):
    distance, pairs = found
    assert distance == wanted == unit_cost(a, b, pairs)
    assert reference.is_mapping(a.heads, b.heads, pairs)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_search_at_every_cutoff(rng, shape, labels):
    for trial in range(40):
        a = shaped(rng, shape, rng.integers(1, 26), labels)
        b = edited(rng, a, rng.integers(6), moves=trial % 2)
        if trial % 4 == 0:
            b = shaped(rng, rng.choice(SHAPES), rng.integers(1, 20), labels)
        wanted = by_tables(a, b)
        distance_within, mapping = searched(a, b, is_first=trial % 3 == 0)
        assert_is_optimal(a, b, mapping, wanted)
        for cutoff in range(wanted + 2):
            assert distance_within(cutoff=cutoff) == min(wanted, cutoff + 1)
            assert sl.tree_edit_distance(b, a, cutoff=cutoff) == min(wanted, cutoff + 1)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("shape", SHAPES)
def test_whichever_way_is_chosen_for_larger_trees(rng, shape, labels):
    for edits in (0, 1, 4, 12, 60):
        a = shaped(rng, shape, 120, labels)
        b = edited(rng, a, edits, moves=edits // 12)
        wanted = by_tables(a, b)
        assert sl.tree_edit_distance(a, b) == wanted
        assert sl.tree_edit_similarity(a, b) == 1 - wanted / (len(a) + len(b))
        assert_is_optimal(a, b, sl.tree_edit_mapping(a, b), wanted)
        for cutoff in (max(wanted - 1, 0), wanted):
            assert sl.tree_edit_distance(a, b, cutoff=cutoff) == min(wanted, cutoff + 1)


def test_trees_that_are_not_numbered_in_preorder(rng):
    for _ in range(200):
        a, b = (
            sl.Tree(heads, rng.integers(2, size=len(heads)).tolist())
            for heads in (reference.random_tree(rng, rng.integers(1, 12)) for _ in range(2))
        )
        assert_is_optimal(a, b, searched(a, b, is_first=True)[1], by_tables(a, b))


@pytest.mark.parametrize("heads", [reference.zigzag(200_001), np.arange(-1, 200_000).clip(0)])
def test_trees_far_past_the_limits_of_the_tables(heads):
    """Each new label needs an edit of its own."""
    labels = [node % 7 for node in range(len(heads))]
    changed = [-node if node % 40_000 == 1 else label for node, label in enumerate(labels)]
    a, b = sl.Tree(heads, labels), sl.Tree(heads, changed)
    distance, pairs = sl.tree_edit_mapping(a, b)
    assert sl.tree_edit_distance(a, b) == distance == unit_cost(a, b, pairs) == 5
    assert sl.tree_edit_distance(a, b, cutoff=3) == 4


@pytest.mark.parametrize("shape", SHAPES)
def test_a_cutoff_with_costs(rng, shape):
    for trial in range(25):
        a = shaped(rng, shape, rng.integers(1, 70), LABELS[trial % 3])
        b = edited(rng, a, rng.integers(4))
        by_label = rng.choice([0.5, 0.7, 1, 3], size=(32, 32)) * (trial > 2)
        np.fill_diagonal(by_label, 0)
        costs = sl.EditCosts(by_label[30].__getitem__, by_label[31].__getitem__, by_label.item)
        wanted = sl.tree_edit_distance(a, b, costs=costs)
        for cutoff in (0, wanted / 2, np.nextafter(wanted, 0), wanted, wanted + 1, np.inf):
            found = sl.tree_edit_distance(a, b, costs=costs, cutoff=cutoff)
            assert found == (wanted if wanted <= cutoff else cutoff + 1)


def test_a_cutoff_with_costs_takes_trees_past_the_limits():
    star = np.zeros(50_000, int)
    with pytest.raises(ValueError, match="past the limits"):
        sl.tree_edit_distance(star, star, labels_a="x" * len(star), costs=sl.EditCosts(delete=2))
    found = sl.tree_edit_distance(
        star, star, labels_a="x" * len(star), costs=sl.EditCosts(2), cutoff=4
    )
    assert found == 5
    assert sl.tree_edit_distance(star, star[2:], costs=sl.EditCosts(delete=2), cutoff=4) == 4


def families(rng, labels):
    bases = [shaped(rng, shape, rng.integers(1, 60), labels) for shape in SHAPES]
    trees = [edited(rng, base, rng.integers(5)) for base in bases for _ in range(5)]
    return [trees[index] for index in rng.permutation(len(trees))]


@pytest.mark.parametrize("labels", [*LABELS, 500])
def test_joins_and_neighbours_equal_brute_force(rng, labels, monkeypatch):
    monkeypatch.setattr("structlens_fast.trees.search._PAIRS_BETWEEN_REPORTS", 300)
    trees = families(rng, labels)
    matrix = sl.tree_edit_cdist(trees, trees, costs=sl.EditCosts())
    assert_array_equal(sl.tree_edit_cdist(trees, trees, threads=3), matrix)
    for cutoff in (0, 1, 3, 6, 20, 10**30):
        is_close = matrix <= cutoff
        rows, columns, distances = sl.tree_edit_join(trees, cutoff=cutoff, threads=2)
        assert_array_equal([rows, columns], np.nonzero(np.triu(is_close, 1)))
        assert_array_equal(distances, matrix[rows, columns])
        rows, columns, _ = sl.tree_edit_join(trees[:25], trees[10:], cutoff=cutoff)
        assert_array_equal([rows, columns], np.nonzero(is_close[:25, 10:]))
    assert_array_equal(sl.tree_edit_cdist(trees[:9], trees, cutoff=4), matrix[:9].clip(max=5))
    for k in (1, 4, 30):
        indices, distances = sl.tree_edit_nearest(trees, trees[10:], k=k, threads=2)
        assert_array_equal(indices, matrix[:, 10:].argsort(kind="stable")[:, :k])
        assert_array_equal(distances, np.sort(matrix[:, 10:])[:, :k])


@pytest.mark.parametrize("values", [3, 300, 10**6])
def test_joins_by_the_rarest_labels_equal_brute_force(rng, values):
    trees = [*records(rng, 150, 6, values), *records(rng, 20, 1, values)]
    queries = [*records(rng, 20, 6, values), *(edited(rng, tree, 2) for tree in trees[::7])]
    within = sl.tree_edit_cdist(trees, trees)
    across = sl.tree_edit_cdist(queries, trees)
    for cutoff in range(8):
        rows, columns, distances = sl.tree_edit_join(trees, cutoff=cutoff, threads=2)
        assert_array_equal([rows, columns], np.nonzero(np.triu(within <= cutoff, 1)))
        assert_array_equal(distances, within[rows, columns])
        rows, columns, _ = sl.tree_edit_join(queries, trees, cutoff=cutoff)
        assert_array_equal([rows, columns], np.nonzero(across <= cutoff))
    assert_array_equal(
        sl.tree_edit_nearest(queries, trees)[0], across.argsort(kind="stable")[:, :3]
    )


def test_a_collection_is_indexed_again_only_when_it_has_changed(rng, monkeypatch):
    built = []
    collection = _core.Collection
    monkeypatch.setattr(_core, "Collection", lambda trees: built.append(1) or collection(trees))
    trees = [sl.Tree.from_brackets(text) for text in ("{a{b}{c}}", "{x{y}{z}}", "{p{q{r}}}")]

    def nearest(text):
        indices, distances = sl.tree_edit_nearest([sl.Tree.from_brackets(text)], trees, k=1)
        return indices.item(), distances.item(), len(built)

    assert nearest("{x{y}{new}}") == (1, 1, 1)
    assert sl.tree_edit_join(trees[2:], list(trees), cutoff=0)[1].tolist() == [2]
    assert nearest("{p{q}{r}}") == (2, 2, 1)
    trees[2].heads[2] = 0
    assert nearest("{p{q}{r}}") == (2, 0, 2)
    trees[1].labels[2] = "new"
    assert nearest("{x{y}{new}}") == (1, 0, 3)
    trees[1:] = trees[:0:-1]
    assert nearest("{x{y}{new}}") == (2, 0, 4)
    trees.append([0])
    assert nearest("{x{y}{new}}") == (2, 0, 5)


def test_an_index_goes_when_its_collection_does():
    first = sl.Tree.from_brackets("{a}")
    other = sl.Tree.from_brackets("{b}")
    sl.tree_edit_join([first, other])
    index = weakref.ref(vars(first)["_collection"].prepare)
    del other
    assert index() is None


def test_progress_empty_lists_and_bad_arguments():
    steps = []
    sl.tree_edit_join([[0], [0, 0]], progress=lambda *step: steps.append(step))
    assert steps == [("join", 2, 2)]
    assert [part.size for part in sl.tree_edit_join([[0]], [])] == [0, 0, 0]
    assert sl.tree_edit_nearest([], [[0]], k=1)[0].shape == (0, 1)
    with pytest.raises(ValueError, match="only 1 trees"):
        sl.tree_edit_nearest([[0]], [[0]])
    for options in ({"cutoff": -1}, {"cutoff": np.nan, "costs": sl.EditCosts()}):
        with pytest.raises(ValueError, match="cutoff must be at least 0"):
            sl.tree_edit_distance([0], [0], **options)


def test_a_tree_is_a_value():
    text = r"{a\{{b\\}{ c}}"
    tree = sl.Tree.from_brackets(text)
    assert (len(tree), tree.to_brackets()) == (3, text)
    assert repr(sl.Tree([1, 1, 1, -1], "xyz")) == "Tree('{y{x}{z}}', 3 nodes)"
    assert sl.tree_edit_distance(tree, tree) == 0
    assert {tree, copy.deepcopy(tree), pickle.loads(pickle.dumps(tree))} == {tree}
    assert tree != sl.Tree.from_brackets("{a{b}{c}}")
    chain = sl.Tree.from_brackets("{a{b{c}}}")
    assert sl.edge_edit_distance(tree, chain) == sl.edge_edit_matrix([tree, chain])[0, 1] == 2


def test_a_tree_keeps_its_index_until_it_is_changed():
    a, b = (sl.Tree.from_brackets("{a{b}{c}}") for _ in range(2))
    assert Preparer([a]).one(a, "a") is Preparer([b, a]).one(a, "a")
    assert sl.tree_edit_distance(a, b) == 0
    a.labels[1] = "x"
    assert sl.tree_edit_distance(a, b) == 1
    a.heads[2] = 1
    assert sl.tree_edit_distance(a, b) == 2
    numbered_apart = sl.Tree.from_brackets("{c{b}{a}}")
    assert sl.tree_edit_distance(numbered_apart, numbered_apart) == 0
    assert sl.tree_edit_distance(numbered_apart, b) == 2


def test_a_kept_tree_does_not_keep_the_labels_of_all_that_it_met():
    class Label:
        pass

    query = sl.Tree.from_brackets("{a}")
    watched = []
    for _ in range(100):
        labels = [Label() for _ in range(1000)]
        watched.append(weakref.ref(labels[0]))
        assert sl.tree_edit_distance(query, sl.Tree([0] * 1000, labels)) == 1000
    assert sum(label() is not None for label in watched) < 20


def test_too_many_copies_are_refused_before_any_pair_is_compared():
    stages = []
    with pytest.raises(ValueError, match="remove the copies"):
        sl.tree_edit_join([[0, 0, 1]] * 20_000, cutoff=1, progress=lambda *x: stages.append(x))
    assert not stages
