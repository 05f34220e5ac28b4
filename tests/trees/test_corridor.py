"""Zhang-Shasha inside a corridor gives what the whole table gives."""

import numpy as np
import pytest

import structlens_fast as sl
from structlens_fast import _core
from structlens_fast.trees.labels import Preparer
from tests.references import trees as reference
from tests.similar_trees import SHAPES, edited, shaped
from tests.trees.test_edit import TREES

UNIQUE = 0


def labelled(rng, shape, size, labels):
    tree = shaped(rng, shape, size, labels or 1)
    if labels != UNIQUE:
        return tree
    nearly_in_order = np.argsort(np.arange(size) + rng.normal(scale=2, size=size))
    return sl.Tree(tree.heads, nearly_in_order.tolist())


def check(rng, a, b):
    pair = Preparer([]).each([a, b], "trees")
    whole = _core.table_distance(*pair, False, _core.NO_CUTOFF)
    assert _core.table_distance(*pair, True, _core.NO_CUTOFF) == whole
    # A cutoff at the distance itself leaves the narrowest corridor that must hold the answer.
    for cutoff in (whole, max(whole - 1, 0), int(rng.integers(2 * whole + 1))):
        assert _core.table_distance(*pair, True, cutoff) == min(whole, cutoff + 1)
    return whole


@pytest.mark.parametrize("labels", [1, 2, UNIQUE])
def test_small_trees_equal_the_reference(isa, rng, labels):
    for _ in range(150):
        a, b = (labelled(rng, rng.choice(SHAPES), rng.integers(1, 14), labels) for _ in range(2))
        nested = [reference.nested(tree.heads, tree.labels) for tree in (a, b)]
        assert check(rng, a, b) == reference.tree_edit(*nested)


@pytest.mark.parametrize("labels", [1, 2, UNIQUE])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_equals_the_whole_table(isa, rng, shape, labels):
    for size in (20, 33, 45, 70, 130):
        a = labelled(rng, shape, size, labels)
        check(rng, a, edited(rng, a, size // 6, moves=1))
        check(rng, a, labelled(rng, shape, size + rng.integers(9), labels))
        check(rng, a, labelled(rng, rng.choice(SHAPES), rng.integers(1, 2 * size), labels))


@pytest.mark.parametrize("labels", [1, 2, 4096])
def test_layer_trees_of_several_blocks(rng, labels):
    heads = np.load(TREES / "smollm2-135m_4096.npy")[[7, 8, 20], :2600]
    a, b, c = (sl.Tree(tree, (np.arange(len(tree)) % labels).tolist()) for tree in heads)
    check(rng, a, b)
    check(rng, a, c)


def test_deeply_nested_trees_of_many_short_blocks(rng):
    a = shaped(rng, "zigzag", 300, 3)
    check(rng, a, edited(rng, a, 40))


def test_labels_that_share_a_code_in_the_bound(rng):
    codes = _core.LabelCodes()
    codes.encode(tuple(range(70_000)))
    shapes = [shaped(rng, "random", 60, 1) for _ in range(2)]
    labels = [tuple((rng.integers(3, size=60) * 0x3FFF).tolist()) for _ in range(2)]
    pair = [_core.PreparedTree(t.heads, x, codes) for t, x in zip(shapes, labels, strict=True)]
    whole = _core.table_distance(*pair, False, _core.NO_CUTOFF)
    assert _core.table_distance(*pair, True, whole) == whole


def test_scores_past_16_bits(rng):
    a = shaped(rng, "left comb", 33_000, 50)
    labels = list(a.labels)
    for node in range(0, len(a), 1000):
        labels[node] = "new"
    pair = Preparer([]).each([a, sl.Tree(a.heads, labels)], "trees")
    assert _core.table_distance(*pair, True, _core.NO_CUTOFF) == 33
