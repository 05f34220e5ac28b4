"""Runs of consecutive tokens that a tree keeps together."""

from __future__ import annotations

import numpy as np

from structlens_fast._checks import as_count
from structlens_fast._types import Array, Heads, Integers


def _open_intervals(starts: Integers, ends: Integers, n: int) -> Integers:
    """For each position below n, how many of the intervals [start, end) hold it."""
    steps = np.bincount(starts, minlength=n + 1) - np.bincount(ends, minlength=n + 1)
    return steps.cumsum()[:n]


def chunk_cover(heads: Heads, size: int) -> tuple[Array, int]:
    """Which tokens lie in a chunk, and the number of chunks.

    A chunk is a window of `size` consecutive tokens of which at least size - 1 have their head in
    the window. Chunks may overlap.
    """
    size = as_count(size, "the chunk size")
    n = len(heads)
    nodes = np.arange(n)
    # The windows that hold a node's edge start from `first` up to, but not including, `end`.
    first = np.maximum(np.maximum(nodes, heads) - size + 1, 0)
    end = np.maximum(np.minimum(nodes, heads) + 1, first)
    windows = max(n - size + 1, 0)
    edges_inside = _open_intervals(first, end, n)[:windows]
    starts = np.flatnonzero(edges_inside >= size - 1)
    covered = _open_intervals(starts, starts + size, n) > 0
    return covered, len(starts)
