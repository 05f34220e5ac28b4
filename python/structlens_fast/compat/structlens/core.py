"""Spanning trees over each layer's tokens."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._arrays import as_states, is_tensor
from structlens_fast._types import Floats, Heads, JsonObject, States
from structlens_fast.compat._missing import is_not_finite, solve_without
from structlens_fast.compat.structlens._array_list import ArrayList
from structlens_fast.compat.structlens._torch import load_torch
from structlens_fast.compat.structlens.masking import create_masks
from structlens_fast.compat.structlens.similarity import SimilarityFunction, check_rank, l2_distance
from structlens_fast.trees.arborescence import as_square
from structlens_fast.trees.chunks import chunk_cover
from structlens_fast.trees.forward import forward_trees
from structlens_fast.trees.heads import as_tree

if TYPE_CHECKING:
    import torch


@dataclass(eq=False)
class SpanningTree:
    """A total score and a list of heads. A root is its own head, and padding is -1."""

    max_score: float
    argmax_heads: list[int]

    def _key(self) -> tuple[float, tuple[int, ...]]:
        return float(self.max_score), tuple(map(int, self.argmax_heads))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SpanningTree) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def to_dict(self) -> JsonObject:
        score, heads = self._key()
        return {"max_score": score, "argmax_heads": list(heads)}

    def degrees(self) -> list[int]:
        """Count each node's children."""
        heads = as_tree(self.argmax_heads, "argmax_heads", forest=True)
        parents = heads[heads != np.arange(len(heads))]
        return ArrayList(np.bincount(parents, minlength=len(self.argmax_heads)).tolist())

    def n_node_chunks(self, n: int = 4) -> tuple[set[int], int]:
        """Return the tokens that lie in an n-node chunk, and the number of chunks."""
        covered, count = chunk_cover(as_tree(self.argmax_heads, "argmax_heads", forest=True), n)
        return set(np.flatnonzero(covered).tolist()), count


def _trees(totals: Floats, heads: Heads) -> list[SpanningTree]:
    pairs = zip(totals.tolist(), heads.tolist(), strict=True)
    return [SpanningTree(total, ArrayList(row)) for total, row in pairs]


def set_seed(seed: int) -> None:
    """Seed torch and NumPy. Nothing else in this package changes their seeds."""
    load_torch().manual_seed(seed)
    np.random.seed(seed)


def mst(
    scores: ArrayLike,
    num_nodes: ArrayLike | None = None,
    is_forest: bool = False,
    seed: int | None = None,
    logger: logging.Logger | None = None,
) -> list[SpanningTree]:
    """Find the best tree of each [head, dependent] matrix, with root scores on the diagonal.

    NaN and both infinities are no edge. The solver is deterministic, so `seed` is unused.
    """
    heads, totals = solve_without(
        is_not_finite, as_square(scores, "scores", 3), lengths=num_nodes, forest=is_forest
    )
    return _trees(totals, heads)


class StructLens:
    """Builds each layer's forward tree, with edge score 1 / (1 - similarity) and root score 0."""

    def __init__(self, seed: int = 42, logger: logging.Logger | None = None) -> None:
        self.seed = seed
        self.logger = logger or logging.getLogger(__name__)

    def __call__(
        self, representations: ArrayLike, similarity_function: SimilarityFunction = l2_distance
    ) -> list[SpanningTree]:
        """Build one tree for each layer of `representations` [layers, n, d]."""
        if not is_tensor(representations):
            representations = as_states(representations, "representations")
        check_rank(representations)
        if similarity_function is l2_distance:
            heads, distances = forward_trees(representations, return_distances=True)
            edge_scores = 1 / (1 + distances[:, 1:])
            return _trees(edge_scores.sum(axis=1), heads)
        layers, n, _ = representations.shape
        scores = self.compute_scores(
            representations, create_masks([n]), np.zeros((layers, n)), similarity_function
        )
        return self.compute_mst(scores, [n] * layers)

    def compute_scores(
        self,
        representations: States,
        mask: ArrayLike,
        root_selection_scores: ArrayLike,
        similarity_function: SimilarityFunction = l2_distance,
    ) -> torch.Tensor:
        """Return mask / (1 - similarity) as a tensor, with the root scores on its diagonal."""
        torch = load_torch()
        with torch.no_grad():
            similarity = torch.as_tensor(similarity_function(representations))
            scores = 1 / (1 - similarity) * torch.as_tensor(mask, device=similarity.device)
            scores.diagonal(dim1=1, dim2=2).copy_(torch.as_tensor(root_selection_scores))
        return scores

    def compute_mst(
        self, scores: ArrayLike, num_nodes: ArrayLike, is_forest: bool = False
    ) -> list[SpanningTree]:
        """Call `mst` on a tensor."""
        return mst(scores, num_nodes, is_forest)
