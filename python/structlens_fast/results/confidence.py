"""What `confidence` returns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from structlens_fast._types import Floats
from structlens_fast.layers.intervals import Band, band_of
from structlens_fast.results.base import Records
from structlens_fast.results.statistics import correlation_over_blocks, mean_of_defined


class Correlations(NamedTuple):
    pearson: float | None
    pearson_p: float | None
    spearman: float | None
    spearman_p: float | None


class Confidence(Records):
    """Each sample's loss of confidence with each block skipped, and the blocks' influences."""

    kind = "confidence"
    required_settings = ("model", "metrics")

    @property
    def degradation(self) -> Floats:
        """[samples, blocks]: the dense confidence minus that with the block skipped."""
        return np.stack([record["dense"] - record["skipped"] for record in self.records])

    @property
    def influence(self) -> dict[str, Floats]:
        """By metric, each block's mean influence."""
        return {
            metric: mean_of_defined(self._influences(metric)) for metric in self.settings["metrics"]
        }

    @property
    def influence_intervals(self) -> dict[str, Band]:
        """As those of an `Analysis`."""
        return {metric: band_of(self._influences(metric)) for metric in self.settings["metrics"]}

    def _influences(self, metric: str) -> list[Floats]:
        return [record[metric] for record in self.records]

    def correlations(self) -> dict[str, Correlations]:
        """Table 4: by metric, Pearson's r and p and Spearman's, over all (sample, block) pairs.

        The p-values come from permuting the blocks.
        """
        table = {}
        for metric in self.settings["metrics"]:
            influences = np.array(self._influences(metric))
            pearson = correlation_over_blocks(influences, self.degradation)
            spearman = correlation_over_blocks(influences, self.degradation, of_ranks=True)
            table[metric] = Correlations(*pearson, *spearman)
        return table

    def check(self) -> None:
        if {curve.shape for curve in self.influence.values()} != {self.degradation.shape[1:]}:
            raise ValueError("its arrays differ in size")
