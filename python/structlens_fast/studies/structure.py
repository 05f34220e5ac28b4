"""The islands, subtrees and chunks of an analysis (sections 4.1 and 4.2, appendix C)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.layers.islands import Islands, agreement, find_islands
from structlens_fast.studies.results import Analysis, Sample, mean_of_defined
from structlens_fast.trees.chunks import chunk_cover
from structlens_fast.trees.inputs import Floats, as_count
from structlens_fast.trees.subtrees import Subtree, count_frequent_subtrees, frequent_subtrees

TABLE_8_KS = (2, 3, 4)


@dataclass(frozen=True)
class SampleStructure:
    """One sample's islands by (metric, k), and its patterns by ranking."""

    islands: dict[tuple[str, int], Islands]
    patterns: dict[str, list[Subtree]]
    pattern_count: int | None
    contiguous_share: Floats
    chunk_count: Floats
    chunk_share: Floats


@dataclass(frozen=True, repr=False)
class Structure:
    """`islands` are those of each metric's mean matrix, at `k`."""

    analysis: Analysis
    k: int
    size: int
    chunk_size: int
    islands: dict[str, Islands]
    samples: list[SampleStructure]

    def __repr__(self) -> str:
        return f"Structure({self.analysis!r}, k={self.k}, size={self.size})"

    def consistency(self) -> dict[tuple[str, int], tuple[float, float, float, float]]:
        """Table 8: by (metric, k), the mean and deviation of the ARI and of the conductance."""
        table = {}
        for key in dict.fromkeys(key for sample in self.samples for key in sample.islands):
            found = [sample.islands[key] for sample in self.samples if key in sample.islands]
            cuts = np.array([np.mean(islands.conductance) for islands in found])
            table[key] = (*agreement(found), float(cuts.mean()), float(cuts.std()))
        return table

    def per_layer(self, name: str) -> Floats:
        """The samples' mean "contiguous_share" (Figure 3), "chunk_count" or "chunk_share"."""
        return mean_of_defined([getattr(sample, name) for sample in self.samples])


def _islands(
    similarity: dict[str, Floats], ks: set[int], seed: int
) -> dict[tuple[str, int], Islands]:
    return {
        (metric, k): find_islands(matrix, k, seed=seed)
        for metric, matrix in similarity.items()
        for k in sorted(ks)
        if k <= len(matrix) and np.isfinite(matrix).all()
    }


def contiguous_share(patterns: list[Subtree], layers: int) -> Floats:
    """Per layer, the contiguous share of the patterns that it supports; NaN if there are none."""
    counts = np.zeros((2, layers))
    for pattern in patterns:
        counts[int(pattern.contiguous), list(pattern.layers)] += 1
    with np.errstate(invalid="ignore"):
        return counts[1] / counts.sum(axis=0)


def study_structure(
    analysis: Analysis,
    *,
    k: int = 3,
    size: int = 8,
    min_support: int = 2,
    top: int = 100,
    chunk_size: int = 4,
    seed: int = 42,
    progress: Progress = no_progress,
) -> Structure:
    """Cluster each sample's layers, and mine its trees for the `top` patterns of `size` nodes."""
    as_count(k, "k", minimum=2)
    frequent_subtrees([[0]], size, min_support, top)  # refuses bad options before the long part

    def study(sample: Sample) -> SampleStructure:
        islands = _islands(sample.similarity, {k, *TABLE_8_KS}, seed)
        mined, count = (sample.heads, size, min_support, top), None
        patterns: dict[str, list[Subtree]] = {"support": []}
        try:
            count = count_frequent_subtrees(*mined[:3])
            patterns = {
                order: frequent_subtrees(*mined, order=order) for order in ("support", "absence")
            }
            for number, layers in enumerate(islands.get(("edge-edit", k), Islands((), ())).layers):
                patterns[f"island {number}"] = frequent_subtrees(*mined, layers=layers)
        except ValueError as error:
            notice(f"a sample's subtrees are left out: {error}")
        covers = [chunk_cover(heads, chunk_size) for heads in sample.heads]
        return SampleStructure(
            islands,
            patterns,
            count,
            contiguous_share(patterns["support"], len(sample.heads)),
            np.array([chunks for _, chunks in covers], dtype=np.float64),
            np.array([covered.mean() for covered, _ in covers]),
        )

    samples = []
    for done, sample in enumerate(analysis.samples, 1):
        samples.append(study(sample))
        progress("islands and subtrees", done, len(analysis.samples))
    means = {
        metric: found for (metric, _), found in _islands(analysis.similarity, {k}, seed).items()
    }
    return Structure(analysis, k, size, chunk_size, means, samples)
