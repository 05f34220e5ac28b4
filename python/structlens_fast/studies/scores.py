"""What `evaluate`, `compare` and `confidence` return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from structlens_fast.storage.results_folder import Record, unpack_json
from structlens_fast.studies.results import Records, mean_of_defined
from structlens_fast.studies.statistics import correlation, mcnemar, paired_bootstrap
from structlens_fast.trees.inputs import Floats


@dataclass(frozen=True)
class Score:
    """One measure of one model on one data set.

    `measure` is "perplexity", "accuracy" or "rouge_l". `p_value` is against the row's baseline, and
    is None for a baseline, for a single item, and for perplexities over different tokens.
    """

    model: dict[str, Any]
    data: str
    measure: str
    value: float
    items: int
    p_value: float | None


class Evaluation(Records):
    """Several models on several data sets. `records` holds each pair's per-item arrays."""

    kind = "evaluation"
    required_settings = ("model", "data", "seed")

    @property
    def scores(self) -> list[Score]:
        by_key = {tuple(unpack_json(record["key"])): record for record in self.records}
        found = []
        for (row, column), record in by_key.items():
            model, data = unpack_json(record["model"]), self.settings["data"][column]
            baseline = by_key.get((model.pop("baseline"), column))
            for measure in (m for m in ("accuracy", "rouge_l", "loss") if m in record):
                values = record[measure]
                value = (
                    np.exp(values.sum() / record["tokens"].sum())
                    if measure == "loss"
                    else values.mean()
                )
                p = None if baseline is None else self._test(measure, baseline, record)
                name = "perplexity" if measure == "loss" else measure
                found.append(Score({"row": row, **model}, data, name, float(value), len(values), p))
        return found

    def _test(self, measure: str, baseline: Record, record: Record) -> float | None:
        a, b = baseline[measure], record[measure]
        if measure == "accuracy":
            return mcnemar(a, b)
        if measure == "rouge_l":
            return paired_bootstrap(a, b, np.ones(len(a)), self.settings["seed"])
        if unpack_json(baseline["inputs"]) != unpack_json(record["inputs"]):
            return None
        return paired_bootstrap(a, b, record["tokens"], self.settings["seed"])

    def check(self) -> None:
        for record in self.records:
            if (
                record["loss"].shape != record["tokens"].shape
                or len(unpack_json(record["key"])) != 2
            ):
                raise ValueError("its arrays differ in size")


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
        return {m: mean_of_defined([r[m] for r in self.records]) for m in self.settings["metrics"]}

    def correlations(self) -> dict[str, tuple[float | None, ...]]:
        """Table 4: by metric, Pearson's r and p and Spearman's, over all (sample, block) pairs."""
        table: dict[str, tuple[float | None, ...]] = {}
        for metric in self.settings["metrics"]:
            pair = np.stack([record[metric] for record in self.records]), self.degradation
            table[metric] = (*correlation(*pair), *correlation(*pair, "spearmanr"))
        return table

    def check(self) -> None:
        if {curve.shape for curve in self.influence.values()} != {self.degradation.shape[1:]}:
            raise ValueError("its arrays differ in size")
