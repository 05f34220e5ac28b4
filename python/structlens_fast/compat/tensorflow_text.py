"""Replaces `tensorflow_text.max_spanning_tree`, without TensorFlow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._types import Array, Heads
from structlens_fast.compat._missing import is_not_finite, solve_without
from structlens_fast.trees.arborescence import as_square


class MaxSpanningTree(NamedTuple):
    max_scores: Array
    argmax_sources: Heads


def max_spanning_tree(
    num_nodes: ArrayLike, scores: ArrayLike, forest: bool = False, name: str | None = None
) -> MaxSpanningTree:
    """Return the total scores [batch], in the dtype of `scores`, and the heads [batch, n].

    `scores` is [batch, dependent, head] with root scores on the diagonal. NaN and both infinities
    are no edge. A root is its own head, and padding is -1. `name` is accepted and unused.
    """
    array = as_square(scores, "scores", 3)
    heads, totals = solve_without(
        is_not_finite, array.swapaxes(1, 2), lengths=num_nodes, forest=forest
    )
    if array.dtype.kind == "i" and (abs(totals) > np.iinfo(array.dtype).max).any():
        return MaxSpanningTree(totals.astype(np.int64), heads)  # rather than wrap around
    return MaxSpanningTree(totals.astype(array.dtype), heads)
