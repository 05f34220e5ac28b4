"""Runs of consecutive tokens that a tree keeps together."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from structlens_fast.trees.inputs import Heads, as_count


def _open_intervals(
    starts: NDArray[np.int64], ends: NDArray[np.int64], n: int
) -> NDArray[np.int64]:
    """For each position below n, how many of the intervals [start, end) hold it."""
    steps = np.bincount(starts, minlength=n + 1) - np.bincount(ends, minlength=n + 1)
    return steps.cumsum()[:n]


def chunk_cover(heads: Heads, size: int) -> tuple[NDArray[np.bool_], int]:
    """Which tokens lie in a chunk, and the number of chunks.

    A chunk is a window of `size` consecutive tokens of which at least size - 1 have their head in
    the window. Chunks may overlap.
    """
    size, n = as_count(size, "the chunk size"), len(heads)
    nodes = np.arange(n)
    first = np.maximum(np.maximum(nodes, heads) - size + 1, 0)  # window that holds the edge
    end = np.maximum(np.minimum(nodes, heads) + 1, first)
    inside = _open_intervals(first, end, n)[: max(n - size + 1, 0)]
    starts = np.flatnonzero(inside >= size - 1)
    return _open_intervals(starts, starts + size, n) > 0, len(starts)
