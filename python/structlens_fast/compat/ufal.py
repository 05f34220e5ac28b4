"""Replaces `ufal.chu_liu_edmonds`."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast.compat._missing import solve_without
from structlens_fast.trees.arborescence import as_square


def chu_liu_edmonds(score_matrix: ArrayLike) -> tuple[list[int], float]:
    """Return the heads, with -1 for node 0, and the total score.

    Scores are [dependent, head], and NaN means no edge.
    """
    plain = _core.plain_arborescence(score_matrix, 0, False, True)
    heads, total = plain or solve_without(
        np.isnan, as_square(score_matrix, "score_matrix", 2).T, root=0
    )
    as_list = heads.tolist()
    as_list[0] = -1
    return as_list, float(total)
