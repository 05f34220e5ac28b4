"""Runs of consecutive tokens that a tree keeps together."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from structlens_fast._checks import as_count
from structlens_fast._types import Array, Heads, Integers


def _open_intervals(starts: Integers, ends: Integers, n: int) -> Integers:
    """Count the intervals [start, end) that hold each position below n."""
    steps = np.bincount(starts, minlength=n + 1) - np.bincount(ends, minlength=n + 1)
    return steps.cumsum()[:n]


def chunk_cover(heads: Heads, size: int) -> tuple[Array, int]:
    """Return a mask of the tokens that lie in a chunk, and the number of chunks.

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


def contiguous_cover(heads: Heads, size: int, min_support: int) -> Array:
    """Mask the tokens of `heads` [layers, n] that lie in a frequent contiguous pattern.

    That is a window of `size` tokens which the layer's edges connect, in the same way as in at
    least `min_support` layers.
    """
    layer_count, n = heads.shape
    covered = np.zeros(heads.shape, dtype=bool)
    if n < size:
        return covered
    starts = np.arange(n - size + 1, dtype=np.int32)
    # [layers, windows, size]: each node's head, counted from the start of the window.
    shapes = sliding_window_view(heads, size, axis=1) - starts[:, None]
    has_edge = (shapes >= 0) & (shapes < size) & (shapes != np.arange(size))
    layers, windows = np.nonzero(has_edge.sum(-1) == size - 1)
    edges = np.where(has_edge[layers, windows], shapes[layers, windows], -1)
    patterns = np.column_stack([windows, edges])
    _, which, support = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
    is_frequent = support[which.ravel()] >= min_support
    for layer in range(layer_count):
        first = windows[is_frequent & (layers == layer)]
        covered[layer] = _open_intervals(first, first + size, n) > 0
    return covered
