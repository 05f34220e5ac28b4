"""Spanning trees of points and their dendrograms, against brute force and SciPy."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import structlens_fast as sl
from tests.references.undirected import directions, kruskal, reachability, squared_distances
from tests.trees.test_forward import CLUSTERED, HARD

#: More columns than a kd-tree takes.
WIDE = 16


def widened(points):
    return np.pad(points, [(0, 0), (0, max(WIDE - points.shape[1], 0))])


def check(points, metric="euclidean", min_samples=1, threads=1):
    squares = squared_distances(directions(points) if metric == "cosine" else points)
    costs = reachability(squares, min_samples)
    heads, distances = sl.euclidean_mst(
        points, metric=metric, min_samples=min_samples, threads=threads
    )
    assert heads.tolist() == kruskal(costs)
    wanted = np.r_[0, costs[range(1, len(heads)), heads[1:]]]
    assert_array_equal(distances, wanted / 2 if metric == "cosine" else np.sqrt(wanted))


@cache
def hard_case(name, dtype, is_wide, min_samples):
    points = (HARD | CLUSTERED)[name](np.random.default_rng(0)).astype(dtype)
    points = widened(points) if is_wide else points[:, :6]
    costs = reachability(squared_distances(points), min_samples)
    return points, costs, kruskal(costs)


@pytest.mark.parametrize("name", HARD | CLUSTERED)
@pytest.mark.parametrize("is_wide", [True, False], ids=["filter", "kd-tree"])
@pytest.mark.parametrize(("dtype", "min_samples"), [("f4", 1), ("f8", 1), ("f4", 7)])
def test_hard_points_equal_kruskal(isa, name, is_wide, dtype, min_samples):
    points, costs, wanted = hard_case(name, dtype, is_wide, min_samples)
    for threads in (1, 3):
        heads, distances = sl.euclidean_mst(points, min_samples=min_samples, threads=threads)
        assert heads.tolist() == wanted
        assert_array_equal(distances[1:], np.sqrt(costs[range(1, len(heads)), heads[1:]]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("width", [1, 2, 5, 20])
def test_ties_and_repeats_at_every_min_samples(isa, rng, metric, width):
    for count in (1, 2, 17, 40):
        points = rng.choice([-2.0, -1, 1, 2, 3], size=(count, width))
        points[rng.random(count) < 0.3] = points[0]
        points[rng.random(count) < 0.2] = 3 * points[-1]
        for min_samples in range(1, count + 1):
            check(points.astype(rng.choice(["f2", "f4", "f8"])), metric, min_samples)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("min_samples", [1, 5, 200])
def test_several_panels_and_leaves(isa, rng, metric, min_samples):
    for width in (3, 70):
        points = (
            rng.normal(size=(300, width))
            + 3 * rng.normal(size=(4, width))[rng.integers(4, size=300)]
        )
        check(points.astype("f4"), metric, min_samples, threads=2)


@pytest.mark.parametrize(("width", "count"), [(2, 20_000), (9, 9000)])
def test_a_deep_kd_tree_equals_the_filter(isa, rng, width, count):
    """Columns of zeros change no sum, but rule out the kd-tree. Whole numbers give many ties."""
    points = rng.normal(size=(count, width)) * (np.arange(width) % 4 == 0) * 30
    points = (points + rng.normal(size=points.shape)).round(0 if width > 2 else 1)
    for min_samples in (1, 4):
        found = sl.euclidean_mst(points, min_samples=min_samples, threads=3)
        wanted = sl.euclidean_mst(widened(points), min_samples=min_samples)
        assert_array_equal(found, wanted)


def test_a_kd_tree_sums_its_columns_in_numpys_order(isa, rng):
    points = rng.normal(size=(8000, 9)) * 0.3 ** np.arange(9)
    heads, distances = sl.euclidean_mst(points)
    assert_array_equal(distances, np.sqrt(((points - points[heads]) ** 2).sum(1)))


def test_the_cosine_ignores_each_points_scale(rng):
    points = rng.normal(size=(60, 20))
    scaled = points * 2.0 ** rng.integers(-1000, 1000, (60, 1))
    assert_array_equal(*(sl.euclidean_mst(x, metric="cosine") for x in (points, scaled)))


def test_batches_of_clustered_and_repeated_points(isa, rng):
    centres = 30 * rng.normal(size=(5, 70))
    points = (centres[rng.integers(5, size=(24, 140))] + rng.normal(size=(24, 140, 70))).astype(
        "f2"
    )
    points[:, 100:] = points[:, rng.integers(100, size=40)]
    lengths = [0, 1, 2, 12, 13, 64, 65, 140, *rng.integers(141, size=16)]
    heads, _ = sl.euclidean_mst(points, lengths=lengths, threads=2)
    for rows, length, found in zip(points, lengths, heads.tolist(), strict=True):
        wanted = kruskal(squared_distances(rows[:length])) if length else []
        assert found == wanted + [-1] * (140 - length)


def test_a_point_that_is_not_finite():
    with pytest.raises(ValueError, match="token 1"):
        sl.euclidean_mst([[0.0], [np.nan]])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_dendrogram_equals_scipys(isa, rng, metric):
    for count, width in [(2, 3), (90, 3), (200, 30)]:
        points = rng.normal(size=(count, width))
        condensed = pdist(points, metric)
        wanted = hierarchy.linkage(condensed, "single")
        assert_allclose(sl.single_linkage(points, metric=metric), wanted, atol=1e-14)
        square = squareform(condensed)
        for given in (condensed, square, square.T, np.pad(square, 2)[2:-2, 2:-2]):
            assert_array_equal(sl.single_linkage(given, metric="precomputed"), wanted)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_tied_distances_give_scipys_clusters_at_every_min_samples(isa, rng, dtype):
    square = squareform(rng.integers(12, size=40 * 39 // 2)).astype(dtype)
    for min_samples in range(1, 41):
        reach = squareform(reachability(square, min_samples), checks=False)
        wanted = hierarchy.cophenet(hierarchy.linkage(reach, "single"))
        for given in (square, squareform(square)):
            found = sl.single_linkage(given, metric="precomputed", min_samples=min_samples)
            assert hierarchy.is_valid_linkage(found)
            assert_array_equal(hierarchy.cophenet(found), wanted)
            assert found[-1, 3] == 40


def test_one_point_has_an_empty_dendrogram():
    assert sl.single_linkage([[1.0, 2.0]]).shape == (0, 4)
    assert sl.single_linkage([[0.0]], metric="precomputed").shape == (0, 4)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        ([[1, 1], [0, 0]], {"metric": "cosine"}, "point 1 is a zero vector"),
        ([[1, 1], [np.inf, 0]], {"metric": "cosine"}, "token 1"),
        ([[1], [2]], {"min_samples": 3}, "only 2 points"),
        ([[1], [2]], {"min_samples": 0}, "min_samples"),
        ([[1], [2]], {"metric": "cityblock"}, "unknown metric"),
        ([1, 2, 3], {}, "precomputed"),
        ([1, 2], {"metric": "precomputed"}, "and not 2"),
        ([1, 2, -3], {"metric": "precomputed"}, "not negative"),
        ([1, 2, np.nan], {"metric": "precomputed"}, "finite"),
        ([[1, 0.2], [0.2, 1]], {"metric": "precomputed"}, "diagonal"),
        ([[0, 1], [2, 0]], {"metric": "precomputed"}, "symmetric"),
        ([[0, 1, 2], [1, 0, 2]], {"metric": "precomputed"}, "square"),
        (np.zeros((0, 3)), {}, "1 to"),
    ],
)
def test_bad_points_and_distances(points, options, message):
    with pytest.raises(ValueError, match=message):
        sl.single_linkage(points, **options)


def test_min_samples_must_fit_each_item_of_a_batch():
    with pytest.raises(ValueError, match="only 2 points"):
        sl.euclidean_mst(np.ones((3, 5, 2)), lengths=[5, 0, 2], min_samples=3)
