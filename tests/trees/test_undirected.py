import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import structlens_fast as sl
from tests.references.undirected import kruskal

SIZES = [*range(1, 20), 31, 33, 67, 130]
KINDS = {
    "distinct": lambda rng, n: rng.normal(size=(n, n)),
    "ties": lambda rng, n: rng.integers(-1, 2, (n, n)).astype(float),
    "offset": lambda rng, n: 1e6 + rng.integers(50, size=(n, n)),
    "masks": lambda rng, n: np.where(rng.random((n, n)) < 0.8, 3e38, rng.random((n, n))),
    "disconnected": lambda rng, n: np.where(rng.random((n, n)) < 1.5 / n, rng.random(), np.inf),
}


def symmetric(matrix):
    return np.where(np.tri(len(matrix), dtype=bool), matrix.T, matrix)


def total_of(weights, heads):
    return sum(float(weights[head, v]) for v, head in enumerate(heads) if head != v)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_dense_equals_kruskal(isa, rng, kind, dtype):
    for n in SIZES:
        weights = symmetric(KINDS[kind](rng, n)).astype(dtype)
        np.fill_diagonal(weights, rng.choice([0, np.nan, np.inf, -np.inf]))
        wanted = kruskal(weights)
        for given in (weights, weights.T, np.pad(weights, 3)[3:-3, 3:-3]):
            heads, total = sl.minimum_spanning_tree(given)
            assert heads.tolist() == wanted
            assert total == pytest.approx(total_of(weights, wanted))
        heads, negated = sl.maximum_spanning_tree(-weights)
        assert (heads.tolist(), negated) == (wanted, -total)


@pytest.mark.parametrize("kind", KINDS)
def test_sparse_equals_kruskal(rng, kind):
    for n in SIZES:
        weights = KINDS[kind](rng, n)
        is_stored = rng.random((n, n)) < rng.choice([0.05, 0.5])
        matrix = sparse.coo_array((weights[is_stored], np.nonzero(is_stored)), shape=(n, n))
        costs = np.where(is_stored, weights, np.inf)
        costs = np.minimum(costs, costs.T)
        heads, total = sl.minimum_spanning_tree(matrix)
        assert heads.tolist() == kruskal(costs)
        assert total == pytest.approx(total_of(costs, heads))
        assert_array_equal(sl.maximum_spanning_tree(-matrix)[0], heads)
    with pytest.raises(ValueError, match="nodes 0 and 1 is NaN"):
        sl.minimum_spanning_tree(sparse.csr_array([[0, np.nan], [0, 0]]))


def test_a_padded_batch_and_a_mask(rng):
    weights = np.array([symmetric(rng.random((40, 40))) for _ in range(200)])
    lengths = rng.integers(41, size=200)
    for matrix, length in zip(weights, lengths, strict=True):
        matrix[length:] = np.nan
    heads, _ = sl.minimum_spanning_tree(weights, lengths=lengths, threads=3)
    for matrix, length, found in zip(weights, lengths, heads.tolist(), strict=True):
        assert found == kruskal(matrix[:length, :length]) + [-1] * (40 - length)
    masked = np.ma.masked_equal([[0, 0, 2], [0, 0, 3], [2, 3, 0]], 0)
    assert sl.minimum_spanning_tree(masked)[1] == sl.maximum_spanning_tree(masked)[1] == 5


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_one_bad_weight_is_named(isa, rng, dtype):
    for n in SIZES[1:]:
        a, b = rng.choice(n, 2, replace=False)
        for value, message in [
            (np.nan, f"nodes {a} and {b} is NaN"),
            (-np.inf, f"nodes {a} and {b} is -inf"),
            (np.inf, "max_arborescence"),
            (2.01, rf"\[{a}, {b}\] is 2\.0"),
        ]:
            weights = symmetric(1 + rng.random((n, n))).astype(dtype, order=rng.choice(["C", "F"]))
            weights[a, b] = value
            with pytest.raises(ValueError, match=message):
                sl.minimum_spanning_tree(weights)


@pytest.mark.parametrize("n", [4, 16, 64])
def test_regular_asymmetries_do_not_cancel(isa, n):
    ring = np.roll(np.eye(n), 1, axis=1)
    for weights in (ring, ring - ring.T, np.triu(np.ones((n, n))), 1 + ring / 2):
        for dtype in ("f4", "f8"):
            with pytest.raises(ValueError, match="must be symmetric"):
                sl.minimum_spanning_tree(weights.astype(dtype))


def test_an_asymmetry_of_rounding_is_accepted(rng):
    weights = symmetric(rng.random((50, 50)))
    rounded = weights * (1 + 1e-7 * rng.normal(size=weights.shape))
    assert sl.minimum_spanning_tree(rounded)[0].tolist() == kruskal(weights)


@pytest.mark.parametrize("values", [1, 3, 10**9])
def test_more_edges_than_are_sorted_by_comparing(rng, values):
    """Costs that differ only in their last bits, or not at all, are sorted word by word."""
    n = 150
    costs = rng.choice([-1, 0, 1], (n, n)) * (1 + rng.integers(values, size=(n, n)) * 2.0**-50)
    for share in (0.01, 1):
        is_stored = np.triu(rng.random((n, n)) < share, 1) | np.eye(n, k=1, dtype=bool)
        matrix = sparse.coo_array((costs[is_stored], np.nonzero(is_stored)[::-1]), shape=(n, n))
        wanted = kruskal(np.where(is_stored, costs, np.inf))
        assert sl.minimum_spanning_tree(matrix)[0].tolist() == wanted
