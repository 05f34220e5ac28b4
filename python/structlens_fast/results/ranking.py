"""How stable the ranking of blocks by influence is, when the samples are drawn again."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np

from structlens_fast._types import Floats
from structlens_fast.about import needs_extra
from structlens_fast.layers.intervals import CONFIDENCE_LEVEL

_RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 50
_TAIL = (1 - CONFIDENCE_LEVEL) / 2
LOWEST_SHARE = 0.25  # of the blocks, as the paper prunes


class Stability(NamedTuple):
    """Rank 1 is the block of least influence, and tied blocks share the mean of their ranks.

    Attributes
    ----------
    ranks, low, high : float64 arrays, shape [blocks]
        The ranks, and the range of each in 95% of the resamples.
    spearman : float or None
        The mean correlation of a resample's ranks with these.
    lowest_kept : float
        The mean share of the lowest quarter of the blocks that a resample puts there too.
    """

    ranks: Floats
    low: Floats
    high: Floats
    spearman: float | None
    lowest_kept: float


def rank_stability(influences: list[Floats], seed: int) -> Stability | None:
    """Of each sample's influences [blocks]. None with fewer than two samples that have them."""
    with needs_extra("models"):
        from scipy.stats import bootstrap, rankdata

    samples = np.array([each for each in influences if np.isfinite(each).all()])
    if len(samples) < 2:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # about its own interval, which is not used
        means = bootstrap(
            (samples,),
            np.mean,
            n_resamples=_RESAMPLES,
            batch=_RESAMPLES_AT_ONCE,
            method="percentile",
            rng=np.random.default_rng(seed),
        ).bootstrap_distribution.T
    mean = samples.mean(0)
    ranks = rankdata(mean)
    resampled = rankdata(means, axis=1)
    low, high = np.quantile(resampled, [_TAIL, 1 - _TAIL], axis=0, method="nearest")

    count = max(round(LOWEST_SHARE * len(mean)), 1)
    lowest = mean.argsort(kind="stable")[:count]
    kept = np.isin(means.argsort(kind="stable")[:, :count], lowest).mean()
    return Stability(ranks, low, high, _mean_correlation(resampled, ranks), float(kept))


def _mean_correlation(rows: Floats, reference: Floats) -> float | None:
    centred = rows - rows.mean(1, keepdims=True)
    wanted = reference - reference.mean()
    lengths = np.linalg.norm(centred, axis=1) * np.linalg.norm(wanted)
    varies = lengths > 0
    return float((centred[varies] @ wanted / lengths[varies]).mean()) if varies.any() else None
