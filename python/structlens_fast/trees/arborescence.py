"""Maximum spanning arborescences of dense graphs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from structlens_fast import _core
from structlens_fast.trees.inputs import (
    ArrayLike,
    Heads,
    as_array,
    as_count,
    as_lengths,
    position,
    thread_count,
)

MAX_NODES = 2**18


class InvalidScoreError(ValueError):
    """A score that the solver would read is NaN or +inf."""


def max_arborescence(
    scores: ArrayLike,
    *,
    lengths: ArrayLike = None,
    root: int | None = None,
    forest: bool = False,
    single_child: bool = False,
    threads: int | None = None,
) -> tuple[Heads, Any]:
    """The spanning tree of highest total score, by Tarjan's O(n^2) algorithm.

    Parameters
    ----------
    scores : array, shape [..., head, dependent]
        -inf means no edge. float32 and float64 are read in place, transposed views too.
    lengths : int array, optional
        Nodes in each graph, broadcast over the leading axes. The rest is padding, and not read.
    root : int, optional
        Makes this node the root; the diagonal and the edges into it are then not read.
        By default the diagonal scores each node as the root.
    forest : bool
        Without `root`, allow several roots.
    single_child : bool
        With `root`, let it have one child only.
    threads : int, optional
        Graphs are shared between threads.

    Returns
    -------
    heads : int32 array, shape [..., n]
        A root is its own head, and padding is -1.
    score : float64, shape [...]
        The total, with the diagonal entry of each root unless `root` is given.

    Raises
    ------
    ValueError
        For NaN or +inf, a matrix that is not square, or a graph with no such tree.
    """
    array = as_square(scores, "scores")
    batch, n = array.shape[:-2], array.shape[-1]
    counts = as_lengths(lengths, batch, n)
    if root is None and single_child:
        raise ValueError("single_child needs a fixed root: pass root=")
    if root is not None:
        root = as_count(root, "root", minimum=0)
        if forest:
            raise ValueError("forest needs a free root: leave root= out")
        if (short := np.flatnonzero((counts <= root) & (counts > 0))).size or root >= n:
            item, nodes = (_item(int(short[0]), batch), counts[short[0]]) if short.size else ("", n)
            raise ValueError(f"{item}root {root} is out of range for {nodes} nodes")
    array = array.astype("f4" if array.dtype.char in "ef" else "f8", copy=False)
    array = array.reshape(math.prod(batch), n, n)
    if array.itemsize not in array.strides[1:] or not array.flags.aligned:
        array = array.copy()
    single = bool(not forest if root is None else single_child)
    try:
        heads, totals = _core.max_arborescences(
            array, counts, -1 if root is None else root, single, thread_count(threads)
        )
    except LookupError as error:
        graph, cause, invalid = error.args
        if invalid:
            raise InvalidScoreError(f"{_item(graph, batch)}{cause}; no edge is -inf") from None
        raise ValueError(f"{_item(graph, batch)}there is no spanning tree: {cause}") from None
    return heads.reshape(*batch, n), totals.reshape(batch)[()]


def _item(flat: int, batch: tuple[int, ...]) -> str:
    return f"batch item {position(flat, batch)}: " if batch else ""


def as_square(scores: ArrayLike, name: str, ndim: int | None = None) -> NDArray[Any]:
    """`scores` as an array whose last two axes are equal and within the limit."""
    array = as_array(scores, name)
    if array.ndim < 2 or array.shape[-1] != array.shape[-2]:
        raise ValueError(f"{name} must be square in its last two axes, not {list(array.shape)}")
    if ndim not in (None, array.ndim):
        raise ValueError(f"{name} must have {ndim} axes, not shape {list(array.shape)}")
    if not 1 <= array.shape[-1] <= MAX_NODES:
        raise ValueError(f"{name} must have 1 to {MAX_NODES:,} nodes, not {array.shape[-1]:,}")
    return array
