"""One layer's tree, rooted at token 0, for either direction and any edge scores."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from structlens_fast import _core
from structlens_fast.trees.arborescence import as_square, max_arborescence
from structlens_fast.trees.forward import forward_trees, kernel_states
from structlens_fast.trees.inputs import ArrayLike, Heads, thread_count

#: Maps one layer's states [n, d] to scores [head, dependent]; higher is better.
EdgeScores: TypeAlias = Callable[[Any], ArrayLike]

DIRECTIONS = ("forward", "both")
MAX_DENSE_TOKENS = 32_768


def layer_tree(
    states: Any, direction: str, edge_scores: EdgeScores | None, threads: int | None
) -> Heads:
    """The heads for finite `states` [n, d]."""
    n = len(states)
    if edge_scores is None and direction == "forward":
        return forward_trees(states, threads=threads)
    if n > MAX_DENSE_TOKENS:
        raise ValueError(
            f"direction 'both' and edge_scores need a tokens x tokens matrix, and take at most "
            f"{MAX_DENSE_TOKENS:,} tokens, not {n:,}"
        )
    if edge_scores is None:
        return _undirected_tree(states, threads)
    scores = as_square(edge_scores(states), "the result of edge_scores", ndim=2)
    if len(scores) != n:
        raise ValueError(f"edge_scores must return shape [{n}, {n}], not {list(scores.shape)}")
    if direction == "forward":
        scores = np.where(np.tri(n, dtype=bool), -np.inf, scores)
    return max_arborescence(scores, root=0)[0]


def _undirected_tree(states: Any, threads: int | None) -> Heads:
    """The tree of least total distance, in which identical tokens form a chain."""
    n = len(states)
    # With symmetric weights only their order matters, so squares serve as well as distances.
    scores = _core.pairwise_squared_distances(kernel_states(states[None]), thread_count(threads))
    np.negative(scores, out=scores)
    first = np.array([row.argmax() for row in scores])  # of each token's identical group
    repeats = first != np.arange(n)
    scores[:, repeats] = -np.inf  # read as [dependent, head], which needs no transposing
    scores[repeats, 0] = 0
    heads = max_arborescence(scores.T, root=0)[0]
    # As in a forward tree, a head that has repeats stands for the latest one so far.
    latest = np.arange(n)
    for token in range(1, n):
        heads[token] = latest[first[token] if repeats[token] else heads[token]]
        latest[first[token]] = token
    return heads
