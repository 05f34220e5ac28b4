"""For the libraries that read NaN, or any non-finite score, as a missing edge."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from structlens_fast.trees.arborescence import InvalidScoreError, max_arborescence
from structlens_fast.trees.inputs import Heads


def solve_without_nan(
    scores: NDArray[Any], *, or_infinity: bool = False, **options: Any
) -> tuple[Heads, Any]:
    """`max_arborescence`, paying for a cleaned copy only if the scores need one."""
    try:
        return max_arborescence(scores, **options)
    except InvalidScoreError:
        missing = ~np.isfinite(scores) if or_infinity else np.isnan(scores)
    return max_arborescence(np.where(missing, -np.inf, scores), **options)
