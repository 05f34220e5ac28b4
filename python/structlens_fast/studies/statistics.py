"""Significance tests and correlations. What is undefined is None, never NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from structlens_fast.about import needs_extra
from structlens_fast.trees.inputs import Floats

RESAMPLES = 9999


def scipy_stats() -> Any:
    with needs_extra("models"):
        from scipy import stats
    return stats


def mcnemar(a: Floats, b: Floats) -> float:
    """The exact, two-sided p-value for two models' right and wrong answers on the same items."""
    gained, lost = int((b > a).sum()), int((a > b).sum())
    return float(scipy_stats().binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0


def paired_bootstrap(a: Floats, b: Floats, weights: Floats, seed: int) -> float | None:
    """The two-sided p-value of sum(a - b) / sum(weights), resampling items with replacement."""
    difference, n, rng = a - b, len(a), np.random.default_rng(seed)
    if n < 2:
        return None
    observed, extreme = difference.sum() / weights.sum(), 0
    for _ in range(RESAMPLES):
        drawn = rng.integers(n, size=n)
        extreme += abs(difference[drawn].sum() / weights[drawn].sum() - observed) >= abs(observed)
    return float(extreme + 1) / (RESAMPLES + 1)


def correlation(x: Any, y: Any, kind: str = "pearsonr") -> tuple[float | None, float | None]:
    """The coefficient and its p-value, over the pairs in which both values are defined."""
    x, y = np.ravel(x).astype(float), np.ravel(y).astype(float)
    x, y = (values[np.isfinite(x + y)] for values in (x, y))
    if len(x) < 3 or not np.ptp(x) or not np.ptp(y):
        return None, None
    result = getattr(scipy_stats(), kind)(x, y)
    return float(result.statistic), float(result.pvalue)
