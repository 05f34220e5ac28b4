import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import structlens_fast as sl
from structlens_fast.trees.token_trees import undirected_tree
from tests.references import arborescence as reference

MODES = [{}, {"forest": True}, {"root": 0}, {"root": 1}, {"root": 0, "single_child": True}]
MODES += [{"root": 1, "single_child": True}]
every_layout = pytest.mark.parametrize(
    ("dtype", "order"), [(dtype, order) for dtype in ("f4", "f8") for order in "CF"]
)


@every_layout
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_small_graphs_equal_brute_force(isa, rng, mode, dtype, order):
    for _ in range(150):
        n = rng.integers(2, 7)
        scores = rng.integers(-2, 3, (n, n)) if rng.random() < 0.5 else rng.normal(size=(n, n))
        scores = np.where(rng.random((n, n)) < rng.choice([0, 0.3, 0.6]), -np.inf, scores)
        scores = scores.astype(dtype, order=order)
        best = reference.brute_force(scores, **mode)
        if best == -np.inf:
            with pytest.raises(ValueError, match="no spanning tree"):
                sl.max_arborescence(scores, **mode)
            continue
        heads, score = sl.max_arborescence(scores, **mode)
        assert reference.is_forest(heads)
        assert reference.allowed(heads, **mode)
        assert_allclose([score, reference.total(scores, heads, mode.get("root"))], best, atol=1e-9)


@every_layout
def test_every_tail_length_equals_plain_contraction(isa, rng, dtype, order):
    for n in [*range(2, 36), 64, 66, 131]:
        scores = rng.normal(size=(n, n))
        scores = (scores + scores.T * (n % 2)).astype(dtype, order=order)
        heads, score = sl.max_arborescence(scores, root=0)
        assert reference.is_forest(heads)
        assert score == pytest.approx(reference.chu_liu_edmonds(scores), abs=1e-9)
        penalised = scores.astype("f8") - 1e3 * (np.arange(n) == 0)[:, None]
        single = sl.max_arborescence(scores, root=0, single_child=True)[1]
        assert single == pytest.approx(reference.chu_liu_edmonds(penalised) + 1e3, abs=1e-8)


def test_batches_ignore_padding_and_leave_the_input_alone(rng):
    scores, lengths = rng.normal(size=(2, 200, 30, 30)), rng.integers(0, 31, (2, 200))
    outside = np.arange(30) >= lengths[..., None]
    scores[outside[..., None] | outside[..., None, :]] = np.nan
    scores.flags.writeable = False
    heads, totals = sl.max_arborescence(scores, lengths=lengths, threads=3)
    assert_array_equal(heads == -1, outside)
    for index in zip(*np.nonzero(lengths), strict=True):
        n = lengths[index]
        assert totals[index] == sl.max_arborescence(scores[index][:n, :n].tolist())[1]


@pytest.mark.parametrize("order", "CF")
def test_forward_scores_give_the_forward_tree(isa, rng, order):
    x = rng.integers(3, size=(90, 3)).astype(float)
    scores = np.where(np.tri(90, k=-1), -np.inf, -((x[:, None] - x) ** 2).sum(-1)).copy(order)
    for mode in ({}, {"root": 0}):
        assert_array_equal(sl.max_arborescence(scores, **mode)[0], sl.forward_trees(x))


@every_layout
def test_masks_do_not_swamp_the_scores(rng, dtype, order):
    for mask in (-1e9, np.finfo(dtype).min):
        for _ in range(30):
            scores = rng.normal(size=(6, 6)).astype(dtype, order=order)
            scores[2, 4] = mask
            assert sl.max_arborescence(scores)[1] == pytest.approx(reference.brute_force(scores))


def test_differences_that_would_overflow():
    big, low = 1e300, np.finfo(float).min
    scores = [[0, low, -np.inf], [0, 0, big], [0, big, 0]]
    assert sl.max_arborescence(scores, root=0)[0].tolist() == [0, 0, 1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_invalid_scores_are_located_unless_unused(isa, value, order):
    scores = np.zeros((20, 20), order=order)
    scores[:, 0] = scores[7, 7] = value
    assert sl.max_arborescence(scores, root=0)[1] == 0
    scores[3, 19] = value
    with pytest.raises(ValueError, match="batch item 0: the score from node 3 to node 19 is"):
        sl.max_arborescence(scores[None], root=0)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 3), {}, "square"),
        ((0, 0), {}, "1 to"),
        ((2, 3, 3), {"root": 2, "lengths": [3, 2]}, "batch item 1: root 2 is out of range"),
        ((3, 3), {"root": -1}, "at least 0"),
        ((3, 3), {"single_child": True}, "needs a fixed root"),
        ((3, 3), {"root": 0, "forest": True}, "needs a free root"),
    ],
)
def test_bad_input(shape, options, message):
    with pytest.raises(ValueError, match=message):
        sl.max_arborescence(np.zeros(shape), **options)


def test_both_directions_give_the_shortest_tree_with_repeats_chained(isa, rng):
    assert undirected_tree(np.array([[0.0], [9], [5], [9], [0], [9], [11]]), 1).tolist() == (
        [0, 2, 0, 1, 0, 3, 5]
    )
    x = rng.normal(size=(40, 5))[rng.integers(40, size=60)]
    scores = -np.linalg.norm(x[:, None] - x, axis=-1)
    heads = undirected_tree(x, 2)
    assert reference.is_forest(heads)
    assert reference.total(scores, heads, 0) == pytest.approx(reference.chu_liu_edmonds(scores))


def test_a_masked_score_is_no_edge(rng):
    scores = rng.normal(size=(9, 9))
    mask = rng.random(scores.shape) < 0.3
    np.fill_diagonal(mask, False)
    scores[mask] += 100
    found = sl.max_arborescence(np.ma.masked_array(scores, mask))
    np.testing.assert_equal(found, sl.max_arborescence(np.where(mask, -np.inf, scores)))


def undirected_total(scores):
    """Prim's algorithm."""
    inside, best, total = np.arange(len(scores)) == 0, scores[0].astype("f8"), 0
    while not inside.all():
        node = np.where(inside, -np.inf, best).argmax()
        total += best[node]
        inside[node] = True
        best = np.maximum(best, scores[node])
    return total


@every_layout
@pytest.mark.parametrize("n", [129, 512, 583])
def test_long_rows(isa, rng, dtype, order, n):
    x = rng.integers(3, size=(n, 6))
    scores = (-((x[:, None] - x) ** 2).sum(-1)).astype(dtype, order=order)
    forward = np.where(np.tri(n, k=-1), -np.inf, scores).copy(order)
    assert_array_equal(sl.max_arborescence(forward, root=0)[0], sl.forward_trees(x))

    noise = rng.normal(size=(n, n))
    scores = (noise + noise.T).astype(dtype, order=order)
    best = undirected_total(scores)
    np.fill_diagonal(scores, np.nan)
    assert sl.max_arborescence(scores, root=n // 2)[1] == pytest.approx(best, abs=1e-9)
    for head in range(1, n, 37):
        broken = scores.copy(order)
        broken[head, 0] = np.nan
        with pytest.raises(ValueError, match=f"from node {head} to node 0 is NaN"):
            sl.max_arborescence(broken, root=n - 2)


@pytest.mark.parametrize("n", [15, 16, 70, 519, 540])
def test_both_layouts_agree_on_a_matrix_that_is_symmetric_or_nearly(isa, rng, n):
    for dtype in ("f4", "f8"):
        scores = rng.normal(size=(n, n))
        scores += scores.T
        for _ in range(2):
            rows_as_heads = sl.max_arborescence(scores.astype(dtype, order="C"))
            other = sl.max_arborescence(scores.astype(dtype, order="F"))
            assert rows_as_heads[0].tolist() == other[0].tolist()
            scores[n - 2, n - 1] += 9
