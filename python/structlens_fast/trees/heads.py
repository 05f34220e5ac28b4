"""Checks arrays of heads, once, before they reach a kernel."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._arrays import as_array
from structlens_fast._types import Heads
from structlens_fast.trees.nested import Tree

PADDING = -1


def as_tree(heads: ArrayLike | Tree, name: str, *, forest: bool = False) -> Heads:
    """Check one tree's heads, and return an int32 copy without the trailing padding."""
    if isinstance(heads, Tree):
        heads = heads.heads
    plain = _core.plain_tree(heads, forest)
    if plain is not None:
        return plain
    array = as_array(heads, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have shape [nodes], not {list(array.shape)}")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integer heads, not {array.dtype}")
    present = np.flatnonzero(array != PADDING)
    if not present.size:
        raise ValueError(f"{name} has no nodes")
    array = array[: present[-1] + 1].copy()
    wrong = np.flatnonzero((array < 0) | (array >= len(array)))
    if wrong.size:
        raise ValueError(
            f"{name}: node {wrong[0]} has head {array[wrong[0]]}, out of range for "
            f"{len(array)} nodes (a root is its own head, and -1 only pads the end)"
        )
    tree = array.astype(np.int32, copy=False)
    node = _core.find_cycle(tree)
    if node >= 0:
        raise ValueError(f"{name} is not a tree: node {node} lies on a cycle")
    roots = np.flatnonzero(tree == np.arange(len(tree)))
    if len(roots) > 1 and not forest:
        raise ValueError(f"{name} has several roots, among them nodes {roots[0]} and {roots[1]}")
    return tree


def as_trees(heads: ArrayLike, *, forest: bool = False) -> list[Heads]:
    """Check each row of a [layers, nodes] array of heads."""
    if isinstance(heads, list | tuple) and any(isinstance(row, Tree) for row in heads):
        return [as_tree(row, f"tree {i}", forest=forest) for i, row in enumerate(heads)]
    array = as_array(heads, "heads")
    if array.ndim != 2:
        raise ValueError(f"heads must have shape [layers, nodes], not {list(array.shape)}")
    return [as_tree(row, f"heads of layer {i}", forest=forest) for i, row in enumerate(array)]
