"""Minimum and maximum spanning trees of undirected graphs."""

from __future__ import annotations

import math
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._arrays import as_lengths
from structlens_fast._checks import thread_count
from structlens_fast._types import Array, Floats, Heads
from structlens_fast.trees.arborescence import as_square, batch_item, kernel_scores
from structlens_fast.trees.sparse import Edges, edges_of, is_sparse, refuse_lengths

# The kernels minimise a cost, which is the weight times one of these.
_MINIMUM = 1.0
_MAXIMUM = -1.0


def minimum_spanning_tree(
    weights: ArrayLike, *, lengths: ArrayLike | None = None, threads: int | None = None
) -> tuple[Heads, Floats]:
    """Find the undirected spanning tree of least total weight, or a forest if none connects all.

    Of edges with equal weights, the one with the lower first node wins, and then the one with the
    lower second node.

    Parameters
    ----------
    weights : array, shape [..., n, n]
        A symmetric matrix. +inf means no edge, as does a masked entry, and 0 is an edge. The
        diagonal is ignored. float32 and float64 are read in place, by Prim's algorithm, in O(n^2).
        In one SciPy sparse matrix, each stored entry is an edge, in either triangle. That takes
        about O(m), by Kruskal's algorithm.
    lengths : int array, optional
        Nodes in each graph, broadcast over the leading axes. The rest is padding, and not read.
    threads : int, optional
        Graphs are shared between threads.

    Returns
    -------
    heads : int32 array, shape [..., n]
        Each tree is rooted at its lowest node. A root is its own head, and padding is -1.
    total : float64, shape [...]

    Raises
    ------
    ValueError
        For NaN or -inf, or a dense matrix that is asymmetric beyond rounding.

    Examples
    --------
    >>> heads, total = sl.minimum_spanning_tree([[0, 5, 1], [5, 0, 2], [1, 2, 0]])
    >>> heads.tolist(), float(total)
    ([0, 2, 0], 3.0)
    """
    return _spanning_tree(weights, _MINIMUM, lengths, thread_count(threads))


def maximum_spanning_tree(
    weights: ArrayLike, *, lengths: ArrayLike | None = None, threads: int | None = None
) -> tuple[Heads, Floats]:
    """Find the undirected spanning tree of greatest total weight, or a forest if none connects all.

    Parameters
    ----------
    weights, lengths, threads
        As in `minimum_spanning_tree`, except that -inf means no edge, and +inf is refused.

    Returns
    -------
    heads : int32 array, shape [..., n]
    total : float64, shape [...]

    Examples
    --------
    >>> heads, total = sl.maximum_spanning_tree([[0, 5, 1], [5, 0, 2], [1, 2, 0]])
    >>> heads.tolist(), float(total)
    ([0, 0, 1], 7.0)
    """
    return _spanning_tree(weights, _MAXIMUM, lengths, thread_count(threads))


def _spanning_tree(
    weights: ArrayLike, sign: float, lengths: ArrayLike | None, threads: int
) -> tuple[Heads, Floats]:
    if is_sparse(weights):
        refuse_lengths(lengths)
        return _of_sparse(edges_of(weights), sign)
    array = as_square(weights, "weights", no_edge=sign * np.inf)
    batch = array.shape[:-2]
    nodes = array.shape[-1]
    counts = as_lengths(lengths, batch, nodes)
    graphs = kernel_scores(array)
    try:
        heads, totals = _core.dense_spanning_forests(graphs, counts, sign, threads)
    except _core.BadWeightError as error:
        matrix = graphs[error.graph]
        cause = _invalid(error.row, error.column, matrix[error.row, error.column], sign)
        if error.is_asymmetric:
            cause = _asymmetric(error.row, error.column, matrix)
        raise ValueError(batch_item(error.graph, batch) + cause) from None
    return heads.reshape(*batch, nodes), totals.reshape(batch)[()]


def _invalid(row: int, column: int, weight: float, sign: float) -> str:
    value = "NaN" if math.isnan(weight) else f"{weight:+}"
    no_edge = sign * np.inf
    return f"the weight between the nodes {row} and {column} is {value}; no edge is {no_edge:+}"


def _asymmetric(row: int, column: int, matrix: Array) -> str:
    return (
        f"weights must be symmetric, but [{row}, {column}] is {matrix[row, column]} and "
        f"[{column}, {row}] is {matrix[column, row]}. For directed scores use max_arborescence, "
        "and for one triangle with zeros as gaps, structlens_fast.compat.scipy"
    )


def _of_sparse(edges: Edges, sign: float) -> tuple[Heads, Floats]:
    a, b, weights, nodes = edges
    costs = weights if sign == _MINIMUM else -weights
    is_finite = np.isfinite(costs)
    if not is_finite.all():
        for wrong in np.flatnonzero(~(costs > -np.inf) & (a != b)):
            raise ValueError(_invalid(a[wrong], b[wrong], weights[wrong], sign))
        a, b, costs = a[is_finite], b[is_finite], costs[is_finite]
    heads, chosen = _core.sparse_spanning_forest(a, b, costs, nodes, False)
    return heads, cast("Floats", sign * costs[chosen].sum())


def kruskal_edges(edges: Edges) -> Heads:
    """Return the places of a minimum spanning forest's edges, as Kruskal's algorithm takes them.

    Ties go by place. Infinite scores are edges too, and none may be NaN.
    """
    return _core.sparse_spanning_forest(*edges, True)[1]
