"""Islands: groups of layers that resemble each other (section 4.1 and appendix C)."""

from __future__ import annotations

import itertools
import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._arrays import as_array
from structlens_fast._checks import as_count
from structlens_fast._types import Array, Floats
from structlens_fast.about import needs_extra


@dataclass(frozen=True)
class Islands:
    """A clustering of layers.

    Attributes
    ----------
    labels : tuple of int
        Each layer's island. Islands are numbered by their first layer.
    conductance : tuple of float
        Of each island (Eq. 16); lower is a sharper border.
    """

    labels: tuple[int, ...]
    conductance: tuple[float, ...]

    @property
    def layers(self) -> list[list[int]]:
        """The layers of each island."""
        islands = range(len(self.conductance))
        return [[i for i, label in enumerate(self.labels) if label == k] for k in islands]

    @property
    def borders(self) -> list[int]:
        """The layers whose island differs from the previous layer's."""
        return [i for i in range(1, len(self.labels)) if self.labels[i] != self.labels[i - 1]]


def find_islands(similarity: ArrayLike, k: int = 3, *, seed: int = 42) -> Islands:
    """Group the layers into islands, by spectral clustering.

    Parameters
    ----------
    similarity : array, shape [layers, layers]
        Symmetric. Negative entries are clipped to 0.
    k : int
        The number of islands.
    seed : int
        For the clustering's random start.
    """
    matrix = as_array(similarity, "similarity").astype(np.float64).clip(min=0)
    if not np.isfinite(matrix).all():
        raise ValueError("islands need the similarity of all pairs of layers, but it holds NaN")
    if matrix.ndim != 2 or len(matrix) != len(matrix.T) or not np.allclose(matrix, matrix.T):
        raise ValueError("similarity must be a symmetric [layers, layers] matrix")
    if as_count(k, "k", minimum=2) > len(matrix):
        raise ValueError(f"k must be at most the number of layers, {len(matrix)}, not {k}")
    with needs_extra("models"):
        from sklearn.cluster import spectral_clustering

    with warnings.catch_warnings():
        # A layer with no positive similarity to any other is an ordinary island here.
        warnings.filterwarnings("ignore", "Graph is not fully connected|k >= N|Number of distinct")
        found = spectral_clustering(matrix, n_clusters=k, random_state=seed).tolist()
    order = list(dict.fromkeys(found))
    labels = np.array([order.index(label) for label in found])
    conductance = [_conductance(matrix, labels == island) for island in range(len(order))]
    return Islands(tuple(labels.tolist()), tuple(conductance))


def _conductance(matrix: Floats, inside: Array) -> float:
    volume = min(matrix[inside].sum(), matrix[~inside].sum())
    if volume == 0:
        return 0.0
    return float(matrix[inside][:, ~inside].sum() / volume)


def agreement(clusterings: Sequence[Islands]) -> tuple[float, float]:
    """Mean and standard deviation of the adjusted Rand index over all pairs; NaN for just one."""
    from sklearn.metrics import adjusted_rand_score

    if len(clusterings) < 2:
        return np.nan, np.nan
    # Few clusterings are distinct, so each pair of those is scored once and weighted.
    counts = Counter(islands.labels for islands in clusterings)
    scores = [1.0]
    pairs = [sum(math.comb(count, 2) for count in counts.values())]
    for a, b in itertools.combinations(counts, 2):
        scores.append(adjusted_rand_score(a, b))
        pairs.append(counts[a] * counts[b])
    mean = np.average(scores, weights=pairs)
    variance = np.average((np.array(scores) - mean) ** 2, weights=pairs)
    return float(mean), float(variance**0.5)
