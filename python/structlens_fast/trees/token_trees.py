"""A batch's trees over its tokens, rooted at token 0, for either direction and any edge scores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._arrays import is_tensor
from structlens_fast._checks import check_choice
from structlens_fast._types import Heads, States
from structlens_fast.trees.arborescence import as_square, max_arborescence
from structlens_fast.trees.forward import forward_trees
from structlens_fast.trees.heads import PADDING
from structlens_fast.trees.points import euclidean_mst

if TYPE_CHECKING:
    import torch

#: Maps one layer's states [n, d] to scores [head, dependent]; higher is better.
EdgeScores: TypeAlias = "Callable[[torch.Tensor], ArrayLike]"

DIRECTIONS = ("forward", "both")
MAX_DENSE_TOKENS = 32_768


@dataclass(frozen=True)
class TreeRule:
    """Which edges a tree may use, and how they are scored. By default, by nearness."""

    direction: str = "forward"
    edge_scores: EdgeScores | None = None

    def __post_init__(self) -> None:
        check_choice(self.direction, DIRECTIONS, "direction")

    @property
    def is_dense(self) -> bool:
        """Whether it needs a tokens x tokens matrix."""
        return self.edge_scores is not None

    @property
    def runs_on_a_device(self) -> bool:
        return self.direction == "forward" and not self.is_dense

    def check_length(self, tokens: int) -> None:
        if self.is_dense and tokens > MAX_DENSE_TOKENS:
            raise ValueError(
                f"edge_scores needs a tokens x tokens matrix, and takes at most "
                f"{MAX_DENSE_TOKENS:,} tokens, not {tokens:,}"
            )

    def trees(self, states: States, lengths: Sequence[int], threads: int | None) -> Heads:
        """Build the heads [batch, n] of finite `states` [batch, n, d], padded on the right."""
        if self.runs_on_a_device:
            return forward_trees(states, lengths=lengths, threads=threads)
        self.check_length(max(lengths))
        heads = np.full(states.shape[:2], PADDING, np.int32)
        for sample, length in enumerate(lengths):
            rows = states[sample, :length]
            if self.edge_scores is None:
                heads[sample, :length] = undirected_tree(rows, threads)
            else:
                assert is_tensor(rows)  # only a model's own states come with a function
                scores = self.edge_scores(rows.clone())  # which may write to its argument
                heads[sample, :length] = self._best_tree(scores, length)
        return heads

    def _best_tree(self, scores: ArrayLike, tokens: int) -> Heads:
        matrix = as_square(scores, "the result of edge_scores", ndim=2)
        if len(matrix) != tokens:
            raise ValueError(
                f"edge_scores must return shape [{tokens}, {tokens}], not {list(matrix.shape)}"
            )
        if self.direction == "forward":
            matrix = np.where(np.tri(tokens, dtype=bool), -np.inf, matrix)
        heads, _ = max_arborescence(matrix, root=0)
        return heads


def undirected_tree(states: States, threads: int | None) -> Heads:
    """Build the minimum spanning tree of `states` [n, d]. Identical tokens form a chain."""
    heads, distances = euclidean_mst(states, threads=threads)
    tokens = len(heads)
    is_repeat = (distances == 0) & (heads < np.arange(tokens))
    first_copy = np.where(is_repeat, heads, np.arange(tokens))
    # As in a forward tree, a head that has repeats stands for the latest one so far.
    latest_copy = np.arange(tokens)
    for token in range(1, tokens):
        heads[token] = latest_copy[heads[token]]
        latest_copy[first_copy[token]] = token
    return heads
