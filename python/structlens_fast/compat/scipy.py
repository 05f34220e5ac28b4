"""Replaces `minimum_spanning_tree` of `scipy.sparse.csgraph`."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from structlens_fast import _core
from structlens_fast._arrays import as_array
from structlens_fast._types import Floats, Heads
from structlens_fast.trees import undirected
from structlens_fast.trees.arborescence import as_square
from structlens_fast.trees.sparse import (
    PADDED_FORMATS,
    check_sparse_size,
    is_sparse,
    sorted_rows,
)


def minimum_spanning_tree(
    csgraph: ArrayLike, overwrite: bool = False
) -> sparse.csr_array | sparse.csr_matrix:
    """Return a minimum spanning forest, with each edge where `csgraph` has it.

    Of an edge's two entries the smaller counts. In a dense matrix, zeros, NaN and infinities are no
    edges. `overwrite` is accepted, but the input is never written to.
    """
    graph = csgraph if is_sparse(csgraph) else _of_dense(csgraph)
    kind = sparse.csr_matrix if isinstance(csgraph, sparse.spmatrix) else sparse.csr_array
    check_sparse_size(graph)
    rows = graph.tocsr()
    forest = None if graph.format in PADDED_FORMATS else _forest_of(rows)
    if forest is None:
        forest = _forest_of(sorted_rows(graph))
    if forest is None:
        raise ValueError("csgraph is not a valid sparse matrix")
    return kind(forest, shape=graph.shape)


def _forest_of(rows: sparse.csr_array) -> tuple[Floats, Heads, Heads] | None:
    """Find the forest's CSR arrays. None if the matrix is malformed, or its rows are unsorted."""
    weights = as_array(rows.data, "csgraph").astype(np.float64, copy=False)
    return _core.csr_spanning_forest(weights, rows.indices, rows.indptr)


def _dense_weights(matrix: ArrayLike) -> Floats:
    array = as_square(matrix, "csgraph", ndim=2).astype(np.float64, copy=False)
    is_edge = np.isfinite(array)
    if not isinstance(matrix, np.ma.MaskedArray):
        is_edge &= array != 0
    return np.where(is_edge, array, np.inf)


def _of_dense(matrix: ArrayLike) -> sparse.csr_array:
    weights = _dense_weights(matrix)
    heads, _ = undirected.minimum_spanning_tree(np.minimum(weights, weights.T))
    nodes = np.flatnonzero(heads != np.arange(len(heads)))
    low, high = np.sort([nodes, heads[nodes]], axis=0)
    is_upper = weights[low, high] <= weights[high, low]
    rows, columns = np.where(is_upper, [low, high], [high, low]).astype(np.int32)
    return sparse.csr_array((weights[rows, columns], (rows, columns)), shape=weights.shape)
