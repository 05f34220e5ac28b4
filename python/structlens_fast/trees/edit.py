"""Edit distances between trees."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._checks import as_count, check_choice, thread_count
from structlens_fast._types import Array, Floats, Heads, Integers
from structlens_fast.trees.costs import EditCosts, weights_of
from structlens_fast.trees.heads import as_trees
from structlens_fast.trees.labels import Labelled, Preparer, TreeLike, as_labelled
from structlens_fast.trees.nested import Tree

_ZHANG_SHASHA = "zhang-shasha"
METHODS = {_ZHANG_SHASHA: _core.Distance.ZHANG_SHASHA, "top-down": _core.Distance.TOP_DOWN}
MAX_MATRIX_TREES = 10_000


@overload
def tree_edit_distance(
    a: TreeLike,
    b: TreeLike,
    *,
    labels_a: Iterable[Hashable] | None = None,
    labels_b: Iterable[Hashable] | None = None,
    costs: None = None,
    cutoff: int | None = None,
    method: str = "zhang-shasha",
    threads: int | None = None,
) -> int: ...


@overload
def tree_edit_distance(
    a: TreeLike,
    b: TreeLike,
    *,
    labels_a: Iterable[Hashable] | None = None,
    labels_b: Iterable[Hashable] | None = None,
    costs: EditCosts,
    cutoff: float | None = None,
    method: str = "zhang-shasha",
    threads: int | None = None,
) -> float: ...


def tree_edit_distance(
    a: TreeLike,
    b: TreeLike,
    *,
    labels_a: Iterable[Hashable] | None = None,
    labels_b: Iterable[Hashable] | None = None,
    costs: EditCosts | None = None,
    cutoff: float | None = None,
    method: str = "zhang-shasha",
    threads: int | None = None,
) -> float:
    """Count the fewest insertions, deletions and renames that turn one ordered tree into another.

    Similar trees take about linear time, and others at least quadratic time.

    Parameters
    ----------
    a, b : Tree, or int arrays of shapes [n] and [m]
        Heads. The root may be any node, and children are ordered by index.
    labels_a, labels_b : sequences of hashables, optional
        One per node. By default a node's label is its index.
    costs : EditCosts, optional
        Gives the least total cost, as a float. Not for "top-down".
    cutoff : int, or float with `costs`, optional
        Stop once the distance is known to be larger than this, and return `cutoff + 1`.
    method : {"zhang-shasha", "top-down"}
        "top-down" is Selkow's distance: the roots are paired, and only whole subtrees are
        inserted or deleted.
    threads : int, optional
        One pair runs on one thread; `tree_edit_matrix` shares pairs between threads.

    Raises
    ------
    ValueError
        If the heads are not a tree, or the pair is past the limits on time or memory.

    Returns
    -------
    int, or float with `costs`

    Examples
    --------
    >>> sl.tree_edit_distance(sl.Tree.from_brackets("{a{b}{c}}"), sl.Tree.from_brackets("{a{x}}"))
    2
    """
    check_choice(method, METHODS, "method")
    if threads is not None:
        as_count(threads, "threads")
    if costs is not None:
        firsts = [as_labelled(a, labels_a, "a")]
        seconds = [as_labelled(b, labels_b, "b")]
        return _weighted_matrix(firsts, seconds, costs, cutoff, method, threads=1).item()
    if cutoff is None and not isinstance(a, Tree):
        distance = _core.plain_distance(a, b, labels_a, labels_b, METHODS[method])
        if distance is not None:
            return distance
    prepare = Preparer([a, b])
    first = prepare.one(a, "a", labels_a)
    second = prepare.one(b, "b", labels_b)
    if method == _ZHANG_SHASHA:
        return _core.unit_distance(first, second, unit_cutoff(cutoff))
    return _core.unit_matrix([first], [second], METHODS[method], unit_cutoff(cutoff), 1).item()


def unit_cutoff(cutoff: float | None) -> int:
    if cutoff is None:
        return _core.NO_CUTOFF
    return min(as_count(cutoff, "cutoff", minimum=0), _core.NO_CUTOFF)


def tree_edit_similarity(
    a: TreeLike,
    b: TreeLike,
    *,
    labels_a: Iterable[Hashable] | None = None,
    labels_b: Iterable[Hashable] | None = None,
) -> float:
    """Return 1 - distance / (the nodes of both trees), with unit costs. It is 1 for equal trees.

    Parameters
    ----------
    a, b, labels_a, labels_b
        As in `tree_edit_distance`.

    Returns
    -------
    float

    Examples
    --------
    >>> a = sl.Tree.from_brackets("{a{b}{c}}")
    >>> sl.tree_edit_similarity(a, sl.Tree.from_brackets("{a{b}}"))
    0.8
    """
    prepare = Preparer([a, b])
    first = prepare.one(a, "a", labels_a)
    second = prepare.one(b, "b", labels_b)
    return 1 - _core.unit_distance(first, second, _core.NO_CUTOFF) / (len(first) + len(second))


def tree_edit_mapping(
    a: TreeLike,
    b: TreeLike,
    *,
    labels_a: Iterable[Hashable] | None = None,
    labels_b: Iterable[Hashable] | None = None,
    costs: EditCosts | None = None,
    method: str = "zhang-shasha",
    threads: int | None = None,
) -> tuple[float, Heads]:
    """Compute the tree edit distance, and find the nodes that a cheapest edit keeps.

    Parameters
    ----------
    a, b, labels_a, labels_b, costs, method, threads
        As in `tree_edit_distance`, but the method must be "zhang-shasha".

    Returns
    -------
    distance : int, or float with `costs`
    pairs : int32 array, shape [kept, 2]
        Rows of (node of `a`, node of `b`), in order of the first. Each is a match or a rename. The
        other nodes of `a` are deleted, and those of `b` inserted.

    Examples
    --------
    >>> a = sl.Tree.from_brackets("{a{b}{c}}")
    >>> distance, pairs = sl.tree_edit_mapping(a, sl.Tree.from_brackets("{a{c}}"))
    >>> distance, pairs.tolist()
    (1, [[0, 0], [2, 1]])
    """
    check_choice(method, [_ZHANG_SHASHA], "method of a mapping")
    thread_count(threads)
    if costs is None:
        prepare = Preparer([a, b])
        return _core.unit_mapping(prepare.one(a, "a", labels_a), prepare.one(b, "b", labels_b))
    first = as_labelled(a, labels_a, "a")
    second = as_labelled(b, labels_b, "b")
    return weights_of(costs, [first], [second]).mapping()


def tree_edit_cdist(
    trees_a: Iterable[TreeLike],
    trees_b: Iterable[TreeLike],
    *,
    costs: EditCosts | None = None,
    cutoff: float | None = None,
    method: str = "zhang-shasha",
    threads: int | None = None,
) -> Array:
    """Compute `tree_edit_distance` from each tree of one list to each tree of another.

    Parameters
    ----------
    trees_a, trees_b : iterables of Tree, or of heads
        Of any sizes. If both are the same list, unit costs need only one half of the matrix.
    costs : EditCosts, optional
        Of numbers and functions. A function is called once for all the trees.
    cutoff : int, or float with `costs`, optional
        A larger distance comes out as `cutoff + 1`. `tree_edit_join` lists only the close pairs.
    method : {"zhang-shasha", "top-down"}
    threads : int, optional

    Returns
    -------
    int64 array, or float64 with `costs`, shape [len(trees_a), len(trees_b)]

    Examples
    --------
    >>> trees = [sl.Tree.from_brackets(text) for text in ("{a}", "{a{b}}", "{x{y}{z}}")]
    >>> sl.tree_edit_cdist(trees[:1], trees).tolist()
    [[0, 1, 3]]
    """
    check_choice(method, METHODS, "method")
    threads = thread_count(threads)
    rows = list(trees_a)
    columns = rows if trees_b is trees_a else list(trees_b)
    if len(rows) * len(columns) > MAX_MATRIX_TREES**2:
        raise ValueError(
            f"a matrix takes at most {MAX_MATRIX_TREES**2:,} pairs, not {len(rows):,} x "
            f"{len(columns):,}"
        )
    if costs is not None:
        firsts = [as_labelled(tree, None, f"trees_a[{i}]") for i, tree in enumerate(rows)]
        seconds = [as_labelled(tree, None, f"trees_b[{i}]") for i, tree in enumerate(columns)]
        return _weighted_matrix(firsts, seconds, costs, cutoff, method, threads)
    prepare = Preparer([*rows, *columns])
    of_rows = prepare.each(rows, "trees_a")
    of_columns = of_rows if columns is rows else prepare.each(columns, "trees_b")
    return _core.unit_matrix(of_rows, of_columns, METHODS[method], unit_cutoff(cutoff), threads)


def _weighted_matrix(
    firsts: list[Labelled],
    seconds: list[Labelled],
    costs: EditCosts,
    cutoff: float | None,
    method: str,
    threads: int,
) -> Floats:
    if method != _ZHANG_SHASHA:
        raise ValueError(f'the method "{method}" takes no costs')
    if cutoff is not None and not cutoff >= 0:
        raise ValueError(f"cutoff must be at least 0, not {cutoff}")
    if not firsts or not seconds:
        return np.empty((len(firsts), len(seconds)))
    weights = weights_of(costs, firsts, seconds)
    return weights.distances(math.inf if cutoff is None else cutoff, threads)


def tree_edit_matrix(
    heads: ArrayLike, *, method: str = "zhang-shasha", threads: int | None = None
) -> Integers:
    """Compute `tree_edit_distance` between every two rows of `heads`, with indices as labels.

    Parameters
    ----------
    heads : int array, shape [layers, n], or list of Tree
        A `Tree` has its own labels.
    method : {"zhang-shasha", "top-down"}
    threads : int, optional

    Returns
    -------
    int64 array, shape [layers, layers]

    Examples
    --------
    >>> sl.tree_edit_matrix([[0, 0, 1], [0, 0, 0]]).tolist()
    [[0, 2], [2, 0]]
    """
    check_choice(method, METHODS, "method")
    if isinstance(heads, list | tuple) and any(isinstance(row, Tree) for row in heads):
        return tree_edit_cdist(heads, heads, method=method, threads=threads)
    return distance_matrix(as_trees(heads), METHODS[method], threads)


def distance_matrix(
    trees: Sequence[Heads], distance: _core.Distance, threads: int | None
) -> Integers:
    """Compute the distances between every two checked trees."""
    if len(trees) > MAX_MATRIX_TREES:
        raise ValueError(f"a matrix takes at most {MAX_MATRIX_TREES:,} trees, not {len(trees):,}")
    return _core.tree_matrix(trees, distance, thread_count(threads))
