"""Replaces `ufal.chu_liu_edmonds`."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast.compat._missing import solve_without
from structlens_fast.trees.arborescence import as_square


def chu_liu_edmonds(score_matrix: ArrayLike) -> tuple[list[int], float]:
    """The heads, -1 for node 0, and the total. Scores are [dependent, head]; NaN is no edge."""
    heads, total = solve_without(np.isnan, as_square(score_matrix, "score_matrix", 2).T, root=0)
    return [-1, *heads[1:].tolist()], float(total)
