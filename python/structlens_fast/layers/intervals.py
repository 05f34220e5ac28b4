"""Means over samples, with their 95% t intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from structlens_fast._types import Floats, Integers
from structlens_fast.about import needs_extra

CONFIDENCE_LEVEL = 0.95


class Band(NamedTuple):
    """The ends are NaN where fewer than two samples have a value."""

    mean: Floats
    low: Floats
    high: Floats


def band_of(samples: Sequence[Floats] | Floats) -> Band:
    """Over the first axis. NaN is left out."""
    with needs_extra("models"):
        from scipy.stats import t

    values = np.asarray(samples, dtype=np.float64)
    counts = np.isfinite(values).sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / counts
        variance = np.nansum((values - mean) ** 2, axis=0) / (counts - 1)
        margin = t.ppf((1 + CONFIDENCE_LEVEL) / 2, counts - 1) * np.sqrt(variance / counts)
    return Band(mean, mean - margin, mean + margin)


def pooled_band(sums: Floats, counts: Integers) -> Band:
    """Of sum(`sums`) / sum(`counts`) over the first axis, whose entries are independent."""
    ratio = sums.sum(0) / counts.sum()
    # To first order, the ratio is the mean of these values.
    return band_of(ratio + (sums - np.multiply.outer(counts, ratio)) / counts.mean())
