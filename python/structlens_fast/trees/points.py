"""Minimum spanning trees of points, and their single-linkage dendrograms."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._arrays import as_array, as_lengths, as_states, position
from structlens_fast._checks import as_count, check_choice, thread_count
from structlens_fast._types import Array, Floats, Heads
from structlens_fast.trees.arborescence import as_square, kernel_scores
from structlens_fast.trees.forward import check_state_shape, kernel_states, non_finite
from structlens_fast.trees.undirected import minimum_spanning_tree

_POINT_METRICS = ("euclidean", "cosine")
# A distance may lie below zero, or a point from itself, by this share of the largest distance.
_ROUNDING = 1e-3


def _checked_min_samples(min_samples: int, points: int) -> int:
    if as_count(min_samples, "min_samples") > points:
        raise ValueError(f"min_samples is {min_samples:,}, but there are only {points:,} points")
    return int(min_samples)


def euclidean_mst(
    points: ArrayLike,
    *,
    metric: str = "euclidean",
    min_samples: int = 1,
    lengths: ArrayLike | None = None,
    threads: int | None = None,
) -> tuple[Heads, Floats]:
    """Find the minimum spanning tree of points, with no n x n matrix.

    The tree is exactly that of squared differences summed in float64, with the tie rule of
    `minimum_spanning_tree`. It takes O(n^2 d), and about O(n log n) in few dimensions.

    Parameters
    ----------
    points : array, shape [..., n, d]
        Of any type that `forward_trees` takes. A tensor on an accelerator is copied to the CPU.
    metric : {"euclidean", "cosine"}
        The cosine distance is 1 - cosine, from a float64 copy of the points at length 1.
    min_samples : int
        Gives HDBSCAN's tree of mutual reachability. An edge then costs the largest of its distance
        and its two ends' distances to their `min_samples`-th nearest point. A point counts itself,
        as in scikit-learn.
    lengths, threads
        As in `forward_trees`.

    Returns
    -------
    heads : int32 array, shape [..., n]
        Point 0 is the root, and padding is -1.
    distances : float64 array, shape [..., n]
        The cost of each point's edge to its head. 0 for the root and for padding.

    Raises
    ------
    ValueError
        For NaN or infinite coordinates, and for a zero vector under the cosine.

    Examples
    --------
    >>> heads, distances = sl.euclidean_mst([[0.0], [10.0], [1.0], [9.0]])
    >>> heads.tolist(), distances.tolist()
    ([0, 3, 0, 2], [0.0, 1.0, 1.0, 8.0])
    """
    check_choice(metric, _POINT_METRICS, "metric")
    states = as_states(points, "points")
    check_state_shape(states)
    batch = tuple(states.shape[:-2])
    count, width = states.shape[-2:]
    counts = as_lengths(lengths, batch, count)
    k = _checked_min_samples(min_samples, int(counts.min(initial=count, where=counts > 0)))
    rows = kernel_states(states.reshape(math.prod(batch), count, width))
    threads = thread_count(threads)
    try:
        heads, distances = _core.euclidean_trees(rows, counts, metric == "cosine", k, threads)
    except _core.NonFiniteStateError as error:
        raise non_finite(position(error.item, batch) if batch else None, error.token) from None
    return heads.reshape(*batch, count), distances.reshape(*batch, count)


def single_linkage(
    points: ArrayLike,
    *,
    metric: str = "euclidean",
    min_samples: int = 1,
    threads: int | None = None,
) -> Floats:
    """Cluster points by single linkage, for SciPy's `fcluster` and `dendrogram`.

    Parameters
    ----------
    points : array, shape [n, d]
        With "precomputed", their distances: symmetric [n, n], or condensed as by SciPy's `pdist`.
    metric : {"euclidean", "cosine", "precomputed"}
    min_samples, threads
        As in `euclidean_mst`.

    Returns
    -------
    float64 array, shape [n - 1, 4]
        SciPy's linkage matrix. Each row has two clusters, their distance, and their points in all.

    Examples
    --------
    >>> sl.single_linkage([[0.0], [10.0], [1.0]]).tolist()
    [[0.0, 2.0, 1.0, 2.0], [1.0, 3.0, 9.0, 3.0]]
    """
    check_choice(metric, (*_POINT_METRICS, "precomputed"), "metric")
    if metric == "precomputed":
        tree = _tree_of_distances(as_array(points, "distances"), min_samples, thread_count(threads))
        return _core.linkage_matrix(*tree)
    states = as_states(points, "points")
    if states.ndim != 2:
        raise ValueError(
            f"points must have shape [n, d], not {list(states.shape)}; for condensed distances, "
            'give metric="precomputed"'
        )
    tree = euclidean_mst(states, metric=metric, min_samples=min_samples, threads=threads)
    return _core.linkage_matrix(*tree)


def _tree_of_distances(given: Array, min_samples: int, threads: int) -> tuple[Heads, Floats]:
    if given.ndim == 1:
        points = (1 + math.isqrt(1 + 8 * len(given))) // 2
        if math.comb(points, 2) != len(given):
            raise ValueError(f"condensed distances number n (n - 1) / 2, and not {len(given):,}")
        distances = np.require(given, "f4" if given.dtype == np.float32 else "f8", ["C", "A"])
    else:
        distances = kernel_scores(as_square(given, "distances", ndim=2))[0]
        if distances.strides[1] != distances.itemsize:  # then its columns serve as its rows
            distances = distances.T
        points = len(distances)
    k = _checked_min_samples(min_samples, points)
    largest = distances.max(initial=0)
    if not np.isfinite(largest) or distances.min(initial=0) < -_ROUNDING * largest:
        raise ValueError("distances must be finite and not negative")
    if distances.ndim == 2:
        if distances.diagonal().max() > _ROUNDING * largest:
            raise ValueError("the diagonal is not zero, so these are no distances")
        minimum_spanning_tree(distances, threads=1)  # which refuses an asymmetric matrix
    return _core.tree_of_distances(distances, points, k, threads)
