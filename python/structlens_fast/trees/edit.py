"""Edit distances between trees."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._arrays import as_array
from structlens_fast._checks import as_count, check_choice, thread_count
from structlens_fast._types import Heads, Integers
from structlens_fast.trees.heads import as_tree, as_trees

METHODS = {"zhang-shasha": _core.Distance.ZHANG_SHASHA, "top-down": _core.Distance.TOP_DOWN}
MAX_MATRIX_TREES = 10_000
_ONE_PAIR = np.array([[0, 1]], dtype=np.int64)


def tree_edit_distance(
    a: ArrayLike,
    b: ArrayLike,
    *,
    labels_a: Iterable[Hashable] | None = None,
    labels_b: Iterable[Hashable] | None = None,
    method: str = "zhang-shasha",
    threads: int | None = None,
) -> int:
    """The fewest insertions, deletions and renames that turn one ordered tree into another.

    Parameters
    ----------
    a, b : int arrays, shapes [n] and [m]
        Heads. The root may be any node, and children are ordered by index.
    labels_a, labels_b : sequences of hashables, optional
        One per node. By default a node's label is its index.
    method : {"zhang-shasha", "top-down"}
        "top-down" is Selkow's distance: the roots are paired, and only whole subtrees are
        inserted or deleted.
    threads : int, optional
        One pair runs on one thread; `tree_edit_matrix` shares pairs between threads.

    Raises
    ------
    ValueError
        If the heads are not a tree, or the pair is past the limits on time or memory.
    """
    check_choice(method, METHODS, "method")
    if threads is not None:
        as_count(threads, "threads")
    distance = _core.plain_distance(a, b, labels_a, labels_b, METHODS[method])
    if distance is not None:
        return distance
    a = as_array(a, "a")
    b = as_array(b, "b")
    trees = [as_tree(a, "a"), as_tree(b, "b")]
    labels = []
    if labels_a is not None or labels_b is not None:
        codes: dict[Hashable, int] = {}
        labels = [
            _encode(labels_a, len(trees[0]), len(a), codes, "labels_a"),
            _encode(labels_b, len(trees[1]), len(b), codes, "labels_b"),
        ]
    return int(_core.tree_distances(trees, labels, _ONE_PAIR, METHODS[method], 1)[0])


def _encode(
    labels: Iterable[Hashable] | None,
    nodes: int,
    padded: int,
    codes: dict[Hashable, int],
    name: str,
) -> Heads:
    """Each node's label as its number in `codes`, which gains the labels that are new."""
    if labels is None:
        labels = range(nodes)
    # The elements of a tensor hash by identity, so take their values.
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(values) not in (nodes, padded):
        raise ValueError(f"{name} has {len(values)} labels for {nodes} nodes")
    return np.array([codes.setdefault(label, len(codes)) for label in values[:nodes]], np.int32)


def tree_edit_matrix(
    heads: ArrayLike, *, method: str = "zhang-shasha", threads: int | None = None
) -> Integers:
    """`tree_edit_distance` between every two rows of `heads`, with indices as labels.

    Parameters
    ----------
    heads : int array, shape [layers, n]
    method : {"zhang-shasha", "top-down"}
    threads : int, optional

    Returns
    -------
    int64 array, shape [layers, layers]
    """
    check_choice(method, METHODS, "method")
    return distance_matrix(as_trees(heads), METHODS[method], threads)


def edge_edit_distance(a: ArrayLike, b: ArrayLike) -> int:
    """The number of (node, head) edges that only one of the two trees has.

    A node whose head changes counts twice, and a root has no edge. Forests are accepted.

    Parameters
    ----------
    a, b : int arrays, shapes [n] and [m]
    """
    trees = [as_tree(a, "a", forest=True), as_tree(b, "b", forest=True)]
    return int(_core.tree_distances(trees, [], _ONE_PAIR, _core.Distance.EDGES, 1)[0])


def edge_edit_matrix(heads: ArrayLike, *, threads: int | None = None) -> Integers:
    """`edge_edit_distance` between every two rows of `heads`.

    Parameters
    ----------
    heads : int array, shape [layers, n]
    threads : int, optional

    Returns
    -------
    int64 array, shape [layers, layers]
    """
    return distance_matrix(as_trees(heads, forest=True), _core.Distance.EDGES, threads)


def edge_diff(a: ArrayLike, b: ArrayLike) -> tuple[Heads, Heads]:
    """The edges that are removed from `a`, and added, to give `b`.

    Parameters
    ----------
    a, b : int arrays, shapes [n] and [m]

    Returns
    -------
    removed, added : int32 arrays, shape [edges, 2]
        Rows of (node, head), in order of node.
    """
    first = as_tree(a, "a", forest=True)
    second = as_tree(b, "b", forest=True)
    return _core.edges_only_in(first, second), _core.edges_only_in(second, first)


def distance_matrix(
    trees: Sequence[Heads], distance: _core.Distance, threads: int | None, *, adjacent: bool = False
) -> Integers:
    """Distances between checked trees. With `adjacent`, those of non-neighbours are left 0."""
    count = len(trees)
    if count > MAX_MATRIX_TREES:
        raise ValueError(f"a matrix takes at most {MAX_MATRIX_TREES:,} trees, not {count:,}")
    if adjacent:
        rows = np.arange(count - 1)
        columns = rows + 1
    else:
        rows, columns = np.triu_indices(count, 1)
    pairs = np.stack([rows, columns], axis=1).astype(np.int64)
    matrix = np.zeros((count, count), dtype=np.int64)
    matrix[rows, columns] = _core.tree_distances(trees, [], pairs, distance, thread_count(threads))
    return matrix + matrix.T
