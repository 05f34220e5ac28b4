"""Tells islands that are phases from those that any fading similarity would give."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._arrays import as_array
from structlens_fast._types import Floats
from structlens_fast.layers.intervals import band_of
from structlens_fast.layers.islands import Islands, find_islands

FEWEST_SAMPLES = 4


@dataclass(frozen=True, eq=False)
class IslandContrast:
    """How much more alike layers are within islands than across them, at equal distances.

    Attributes
    ----------
    islands : Islands
        Of the mean matrix of the even-numbered samples.
    contrast : float
        The mean over the odd-numbered samples. NaN if no distance has pairs of both kinds.
    interval : (float, float)
        Its 95% t interval.
    by_sample : float64 array
        The contrast of each odd-numbered sample.
    """

    islands: Islands
    contrast: float
    interval: tuple[float, float]
    by_sample: Floats = field(repr=False)


def _contrasts(matrices: Floats, islands: Islands) -> Floats:
    labels = np.array(islands.labels)
    total = np.zeros(len(matrices))
    total_weight = 0.0
    for distance in range(1, len(labels)):
        is_within = labels[:-distance] == labels[distance:]
        within = np.count_nonzero(is_within)
        across = len(is_within) - within
        if within and across:
            pairs = matrices.diagonal(distance, axis1=1, axis2=2)
            weight = within * across / (within + across)
            total += weight * (pairs[:, is_within].mean(1) - pairs[:, ~is_within].mean(1))
            total_weight += weight
    return total / (total_weight or np.nan)


def island_contrast(similarities: ArrayLike, k: int = 3, *, seed: int = 42) -> IslandContrast:
    """Find islands on half of the samples, and measure on the others how sharp they are.

    Spectral clustering also cuts a similarity that merely fades with distance into neat runs. The
    contrast compares only pairs of layers that are equally far apart, so such fading gives 0.

    Parameters
    ----------
    similarities : array, shape [samples, layers, layers]
        Of at least 4 independent samples.
    k, seed : int
        As in `find_islands`.
    """
    matrices = as_array(similarities, "similarities").astype(np.float64)
    if matrices.ndim != 3 or matrices.shape[1] != matrices.shape[2]:
        shape = list(matrices.shape)
        raise ValueError(f"similarities must have shape [samples, layers, layers], not {shape}")
    if len(matrices) < FEWEST_SAMPLES:
        raise ValueError(f"the contrast needs {FEWEST_SAMPLES} samples, not {len(matrices)}")
    if not np.isfinite(matrices).all():
        raise ValueError(
            "the contrast needs the similarity of all pairs of layers, but some is NaN"
        )
    islands = find_islands(matrices[::2].mean(0), k, seed=seed)
    by_sample = _contrasts(matrices[1::2], islands)
    mean, low, high = band_of(by_sample)
    return IslandContrast(islands, float(mean), (float(low), float(high)), by_sample)


def contrast_if_defined(matrices: list[Floats], k: int, seed: int) -> IslandContrast | None:
    """Over the samples that have a whole matrix."""
    whole = [matrix for matrix in matrices if np.isfinite(matrix).all()]
    if len(whole) < FEWEST_SAMPLES or k >= len(whole[0]):
        return None
    found = island_contrast(whole, k, seed=seed)
    return None if np.isnan(found.contrast) else found
