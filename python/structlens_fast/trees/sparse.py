"""Graphs that are given as lists of edges."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from structlens_fast._arrays import as_array
from structlens_fast._types import Floats, Heads

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csr_array
    from typing_extensions import TypeIs

MAX_SPARSE_NODES = 50_000_000
MAX_SPARSE_EDGES = 500_000_000
#: These fill their diagonals and blocks up with zeros.
PADDED_FORMATS = ("dia", "bsr")


class Edges(NamedTuple):
    """A graph as a list of edges. Edges may be parallel, and a loop scores its node as a root."""

    heads: Heads
    dependents: Heads
    scores: Floats
    nodes: int


def is_sparse(value: object) -> TypeIs[coo_array]:
    """Tell whether `value` is a SciPy sparse matrix, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


def refuse_lengths(lengths: object) -> None:
    if lengths is not None:
        raise ValueError("a sparse matrix is one graph, and takes no lengths")


def check_sparse_size(matrix: coo_array | csr_array) -> None:
    shape = list(matrix.shape)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"sparse scores must be one square matrix, not shape {shape}")
    if not 1 <= shape[0] <= MAX_SPARSE_NODES or matrix.nnz > MAX_SPARSE_EDGES:
        raise ValueError(
            f"sparse scores must have 1 to {MAX_SPARSE_NODES:,} nodes and at most "
            f"{MAX_SPARSE_EDGES:,} edges, not {shape[0]:,} and {matrix.nnz:,}"
        )


def sorted_rows(matrix: coo_array | csr_array) -> csr_array:
    """Copy a matrix to checked CSR, with each row in order, and without a format's padding."""
    rows = matrix.tocsr(copy=True)
    rows.check_format()  # SciPy lets its owner write any index
    rows.sort_indices()
    if matrix.format in PADDED_FORMATS:
        rows.eliminate_zeros()
    return rows


def edges_of(matrix: coo_array) -> Edges:
    """List every stored entry as an edge. Repeated entries are added up, as in SciPy's matrices."""
    check_sparse_size(matrix)
    rows = sorted_rows(matrix)
    rows.sum_duplicates()
    entries = rows.tocoo(copy=False)
    scores = np.ascontiguousarray(as_array(entries.data, "scores"), np.float64)
    heads, dependents = (each.astype(np.int32, copy=False) for each in (entries.row, entries.col))
    return Edges(heads, dependents, scores, matrix.shape[0])
