"""Replaces `prims_matrix_to_edges` of Hewitt and Manning's structural probes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast.trees.arborescence import as_square
from structlens_fast.trees.sparse import Edges
from structlens_fast.trees.undirected import kruskal_edges

_PUNCTUATION = ("''", ",", ".", ":", "``", "-LRB-", "-RRB-")


def prims_matrix_to_edges(
    matrix: ArrayLike, words: Sequence[str], poses: Sequence[str]
) -> list[tuple[int, int]]:
    """Return the edges of the minimum spanning tree, by rising distance, with ties in row order.

    Words whose Penn tag in `poses` marks punctuation are left out. `words` is not read.
    """
    distances = as_square(matrix, "matrix", ndim=2)
    if len(poses) < len(distances):
        raise ValueError(f"there are {len(distances)} words, but only {len(poses)} tags")
    is_word = np.array([tag not in _PUNCTUATION for tag in poses[: len(distances)]])
    is_pair = is_word[:, None] & is_word
    # An entry that its mirror image comes before can never be chosen.
    is_pair &= ~np.tril(distances >= distances.T)
    np.fill_diagonal(is_pair, False)
    rows, columns = (each.astype(np.int32) for each in np.nonzero(is_pair))
    scores = distances[is_pair].astype(np.float64)
    if np.isnan(scores).any():
        raise ValueError("matrix holds NaN as the distance between two words")
    chosen = kruskal_edges(Edges(rows, columns, scores, len(distances)))
    return list(zip(rows[chosen].tolist(), columns[chosen].tolist(), strict=True))
