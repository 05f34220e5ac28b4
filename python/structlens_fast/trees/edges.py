"""The edges in which trees differ."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._types import Heads, Integers
from structlens_fast.trees.edit import distance_matrix
from structlens_fast.trees.heads import as_tree, as_trees


def edge_edit_distance(a: ArrayLike, b: ArrayLike) -> int:
    """Count the (node, head) edges that only one of the two trees has.

    A node whose head changes counts twice, and a root has no edge. Forests are accepted.

    Parameters
    ----------
    a, b : int arrays, shapes [n] and [m]
        The heads of each tree.

    Returns
    -------
    int

    Examples
    --------
    >>> sl.edge_edit_distance([0, 0, 1], [0, 0, 0])
    2
    """
    trees = [as_tree(a, "a", forest=True), as_tree(b, "b", forest=True)]
    return int(
        _core.tree_distances(trees, np.array([[0, 1]], np.int64), _core.Distance.EDGES, 1)[0]
    )


def edge_edit_matrix(heads: ArrayLike, *, threads: int | None = None) -> Integers:
    """Compute `edge_edit_distance` between every two rows of `heads`.

    Parameters
    ----------
    heads : int array, shape [layers, n]
    threads : int, optional

    Returns
    -------
    int64 array, shape [layers, layers]

    Examples
    --------
    >>> sl.edge_edit_matrix([[0, 0, 1], [0, 0, 0]]).tolist()
    [[0, 2], [2, 0]]
    """
    return distance_matrix(as_trees(heads, forest=True), _core.Distance.EDGES, threads)


def edge_diff(a: ArrayLike, b: ArrayLike) -> tuple[Heads, Heads]:
    """List the edges to remove from `a`, and the edges to add, to get `b`.

    Parameters
    ----------
    a, b : int arrays, shapes [n] and [m]

    Returns
    -------
    removed, added : int32 arrays, shape [edges, 2]
        Rows of (node, head), in order of node.

    Examples
    --------
    >>> removed, added = sl.edge_diff([0, 0, 1], [0, 0, 0])
    >>> removed.tolist(), added.tolist()
    ([[2, 1]], [[2, 0]])
    """
    first = as_tree(a, "a", forest=True)
    second = as_tree(b, "b", forest=True)
    return _core.edges_only_in(first, second), _core.edges_only_in(second, first)
