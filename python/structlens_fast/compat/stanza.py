"""Replaces `stanza.models.common.chuliu_edmonds`. Scores are [dependent, head]."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from structlens_fast.trees.arborescence import as_square, max_arborescence


def chuliu_edmonds(scores: ArrayLike) -> NDArray[np.int64]:
    """Return the heads [n] of the best tree under node 0, whose own head is 0."""
    heads, _ = max_arborescence(as_square(scores, "scores", 2).T, root=0)
    return heads.astype(np.int64)


def chuliu_edmonds_one_root(scores: ArrayLike) -> NDArray[np.int64]:
    """Return the heads [n] of the best tree in which node 0 has exactly one child."""
    heads, _ = max_arborescence(as_square(scores, "scores", 2).T, root=0, single_child=True)
    return heads.astype(np.int64)
