"""Find the close pairs and the nearest neighbours among many trees, with unit costs."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from structlens_fast import _core
from structlens_fast._arrays import slices
from structlens_fast._checks import as_count, thread_count
from structlens_fast._types import Integers
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.trees.edit import unit_cutoff
from structlens_fast.trees.labels import Preparer, TreeLike, has_too_many_labels
from structlens_fast.trees.nested import Tree

MAX_MATCHES = 10**8
_PAIRS_BETWEEN_REPORTS = 2**22
_MOST_REPORTS = 100
_KEPT = "_collection"  # the attribute of a collection's first Tree


class _Index(NamedTuple):
    """Some trees, indexed, and what prepares queries for them."""

    collection: _core.Collection
    prepare: Preparer
    nodes: int
    #: Drops the kept index when the collection's last tree dies, so that the first can outlive it.
    last_tree: weakref.ref[Tree] | None = None


def _index_of(trees: tuple[TreeLike, ...], name: str) -> _Index:
    """Index the trees. If they are `Tree`s, the first keeps the index for as long as it holds."""
    kept = vars(trees[0]) if trees and isinstance(trees[0], Tree) else {}
    index: _Index | None = kept.get(_KEPT)
    if (
        index is not None
        and not has_too_many_labels(index.prepare.codes, index.nodes)
        and index.collection.is_of(trees, Tree)
    ):
        return index
    prepare = Preparer(trees)
    prepared = tuple(prepare.each(trees, name))
    index = _Index(_core.Collection(prepared), prepare, sum(map(len, prepared)))
    if trees and isinstance(trees[0], Tree) and isinstance(trees[-1], Tree):
        first = weakref.ref(trees[0])
        kept[_KEPT] = index._replace(last_tree=weakref.ref(trees[-1], lambda _: _forget(first())))
    return index


def _forget(first: Tree | None) -> None:
    if first is not None:
        vars(first).pop(_KEPT, None)


def _blocks(queries: int, trees: int, threads: int) -> list[slice]:
    step = max(_PAIRS_BETWEEN_REPORTS // max(trees, 1), queries // _MOST_REPORTS, threads)
    return slices(queries, step)


def tree_edit_join(
    trees: Iterable[TreeLike],
    others: Iterable[TreeLike] | None = None,
    *,
    cutoff: int = 5,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> tuple[Integers, Integers, Integers]:
    """Find every pair of trees whose `tree_edit_distance` is at most `cutoff`.

    Parameters
    ----------
    trees : iterable of Tree, or of heads
    others : iterable of Tree, or of heads, optional
        Pair each of `trees` with each of these. By default, each pair of `trees` counts once.
    cutoff : int
    threads : int, optional
    progress : callable, optional
        Called with the stage "join", the trees done and the trees in all.

    Returns
    -------
    rows, columns, distances : int64 arrays, shape [pairs]
        In order of row, and then of column. Without `others`, a row is below its column.

    Examples
    --------
    >>> trees = [sl.Tree.from_brackets(text) for text in ("{a{b}}", "{x{y}{z}}", "{a{c}}")]
    >>> [part.tolist() for part in sl.tree_edit_join(trees, cutoff=1)]
    [[0], [2], [1]]
    """
    limit = unit_cutoff(as_count(cutoff, "cutoff", minimum=0))
    threads = thread_count(threads)
    queries: Sequence[_core.PreparedTree]
    if others is None:
        collection = _index_of(tuple(trees), "trees").collection
        queries = collection.trees
    else:
        collection, prepare, *_ = _index_of(tuple(others), "others")
        queries = prepare.each(trees, "trees")
    could_be_too_many = len(queries) * len(collection.trees) > MAX_MATCHES
    if (
        could_be_too_many
        and collection.equal_pairs(None if others is None else queries) > MAX_MATCHES
    ):
        raise ValueError(f"over {MAX_MATCHES:,} pairs of the trees are equal; remove the copies")
    found = [np.empty((0, 3), np.int64)]
    count = 0
    for block in _blocks(len(queries), len(collection.trees), threads):
        first_own = block.start if others is None else -1
        matches = collection.join(queries[block], first_own, limit, MAX_MATCHES - count, threads)
        matches[:, 0] += block.start
        found.append(matches)
        count += len(matches)
        if count > MAX_MATCHES:
            raise ValueError(f"over {MAX_MATCHES:,} pairs lie within the cutoff; lower it")
        progress("join", block.stop, len(queries))
    rows, columns, distances = np.concatenate(found).T
    return rows, columns, distances


def tree_edit_nearest(
    queries: Iterable[TreeLike],
    trees: Iterable[TreeLike],
    *,
    k: int = 3,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> tuple[Integers, Integers]:
    """Find the `k` trees with the least `tree_edit_distance` from each query.

    Parameters
    ----------
    queries, trees : iterables of Tree, or of heads
    k : int
    threads : int, optional
    progress : callable, optional
        Called with the stage "nearest", the queries done and the queries in all.

    Returns
    -------
    indices, distances : int64 arrays, shape [queries, k]
        The nearest first. Ties go to the lower index.

    Examples
    --------
    >>> trees = [sl.Tree.from_brackets(text) for text in ("{x{y}{z}}", "{a{c}}", "{a{b}}")]
    >>> indices, distances = sl.tree_edit_nearest(trees[2:], trees, k=2)
    >>> indices.tolist(), distances.tolist()
    ([[2, 1]], [[0, 1]])
    """
    k = as_count(k, "k")
    threads = thread_count(threads)
    collection, prepare, *_ = _index_of(tuple(trees), "trees")
    asked = prepare.each(queries, "queries")
    targets = collection.trees
    if k > len(targets):
        raise ValueError(f"k is {k:,}, but there are only {len(targets):,} trees")
    if k * len(asked) > MAX_MATCHES:
        raise ValueError(f"a search gives at most {MAX_MATCHES:,} neighbours in all; lower k")
    found = np.empty((len(asked), k, 3), np.int64)
    for block in _blocks(len(asked), len(targets), threads):
        found[block] = collection.nearest(asked[block], k, threads).reshape(-1, k, 3)
        progress("nearest", block.stop, len(asked))
    return found[..., 1], found[..., 2]
