"""A solver for the libraries that read NaN, or any non-finite score, as a missing edge."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._types import Array, Floats, Heads
from structlens_fast.trees.arborescence import InvalidScoreError, max_arborescence


def is_not_finite(scores: Array) -> Array:
    return ~np.isfinite(scores)


def solve_without(
    is_missing: Callable[[Array], Array],
    scores: Array,
    *,
    lengths: ArrayLike | None = None,
    root: int | None = None,
    forest: bool = False,
) -> tuple[Heads, Floats]:
    """Call `max_arborescence`, on a cleaned copy only if some scores mark missing edges."""
    try:
        return max_arborescence(scores, lengths=lengths, root=root, forest=forest)
    except InvalidScoreError:
        cleaned = np.where(is_missing(scores), -np.inf, scores)
    return max_arborescence(cleaned, lengths=lengths, root=root, forest=forest)
