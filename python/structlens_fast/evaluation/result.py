"""What `evaluate` and `compare` return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from structlens_fast._types import JsonObject
from structlens_fast.report.frames import with_own_columns
from structlens_fast.report.result import Records
from structlens_fast.stats import paired_test, pooled_interval, sum_by_passage
from structlens_fast.storage.results_folder import Record, pack_json, unpack_json

if TYPE_CHECKING:
    import pandas

# Each measure, and the record's array of one value per item that it is made from.
_MEASURES = {
    "accuracy": "accuracy",
    "rouge_l": "rouge_l",
    "perplexity": "loss",
    "kl": "kl",
    "agreement": "agreement",
    "tokens_right": "tokens_right",
}
_OF_ANSWERS = ("accuracy", "rouge_l")  # the others are sums over an item's tokens
_OF_THE_BASELINE = ("kl", "agreement")


@dataclass(frozen=True)
class Score:
    """One measure of one model on one data set.

    Attributes
    ----------
    model : dict
        Its `row` and `name`. From `compare`, also its `ratio` and the blocks `removed`.
    data : str
    measure : {"perplexity", "accuracy", "rouge_l", "kl", "agreement", "tokens_right"}
        The last is a probe's share of tokens right, and `data` is then the probe's name.
    value : float
    items : int
        The windows, questions or documents scored.
    p_value : float or None
        Against the row's baseline. None for a baseline, for a single item, for measures over
        different tokens, and for KL and agreement.
    unreadable : float or None
        For accuracy and ROUGE-L, the share of answers that were in no form that could be read.
        They score 0.
    difference : (float, float, float) or None
        Where there is a p-value: how far it lies above the baseline, and the ends of that paired
        95% interval. For perplexity, the ratio to the baseline.
    """

    model: JsonObject
    data: str
    measure: str
    value: float
    items: int
    p_value: float | None
    unreadable: float | None = None
    difference: tuple[float, float, float] | None = None


def cell_record(scores: Record, row: int, column: int, model: JsonObject) -> Record:
    """Store one model's per-item scores on one data set, with its place in the table."""
    return {**scores, "key": pack_json([row, column]), "model": pack_json(model)}


def _value(measure: str, record: Record) -> float:
    values = record[_MEASURES[measure]]
    if measure in _OF_ANSWERS:
        return float(values.mean())
    per_token = values.sum() / record["tokens"].sum()
    return float(np.exp(per_token) if measure == "perplexity" else per_token)


def _unreadable_share(measure: str, record: Record) -> float | None:
    if measure not in _OF_ANSWERS or "unreadable" not in record:
        return None
    return len(unpack_json(record["unreadable"])) / len(record[measure])


def _passages(record: Record) -> list[str] | None:
    return record["passage"].tolist() if "passage" in record else None


def _is_paired(measure: str, baseline: Record, record: Record) -> bool:
    if measure in _OF_THE_BASELINE or (measure != "accuracy" and len(record["loss"]) < 2):
        return False
    same_tokens = unpack_json(baseline["inputs"]) == unpack_json(record["inputs"])
    return same_tokens or measure in _OF_ANSWERS


def _difference(measure: str, baseline: Record, record: Record) -> tuple[float, float, float]:
    excess = record[_MEASURES[measure]] - baseline[_MEASURES[measure]]
    counts = np.ones(len(excess)) if measure in _OF_ANSWERS else record["tokens"]
    passages = _passages(record)
    interval = np.array(
        pooled_interval(sum_by_passage(excess, passages), sum_by_passage(counts, passages))
    )
    with np.errstate(over="ignore"):
        mean, low, high = (np.exp(interval) if measure == "perplexity" else interval).tolist()
    return mean, low, high


class Evaluation(Records):
    """Several models on several data sets. `records` holds each pair's per-item arrays."""

    kind = "evaluation"
    report_module = f"{__package__}.report"
    required_settings = ("model", "data", "seed")

    @property
    def scores(self) -> list[Score]:
        """Every measure of every model on every data set."""
        cells = {tuple(unpack_json(record["key"])): record for record in self.records}
        scores = []
        for (row, column), record in cells.items():
            model = unpack_json(record["model"])
            baseline = cells.get((model.pop("baseline"), column))
            for measure, array in _MEASURES.items():
                is_a_probes_loss = measure == "perplexity" and "tokens_right" in record
                if array not in record or is_a_probes_loss:
                    continue
                p_value = None
                difference = None
                if baseline is not None and _is_paired(measure, baseline, record):
                    p_value = self._p_value(measure, baseline, record)
                    difference = _difference(measure, baseline, record)
                score = Score(
                    model={"row": row, **model},
                    data=self.settings["data"][column],
                    measure=measure,
                    value=_value(measure, record),
                    items=len(record[array]),
                    p_value=p_value,
                    unreadable=_unreadable_share(measure, record),
                    difference=difference,
                )
                scores.append(score)
        return scores

    def to_pandas(self) -> pandas.DataFrame:
        """Return a row for each model and item, with the item's own columns.

        `origin` and `id` join with `Analysis.to_pandas`. `loss`, `kl`, `agreement` and
        `tokens_right` are sums over the item's `scored_tokens`. By likelihood, `picked` is the
        number of the option that the model chose.
        """
        rows = []
        fields = []
        for record in self.records:
            row, column = unpack_json(record["key"])
            data = self.settings["data"][column]
            cell = {"row": row, "model": unpack_json(record["model"])["name"], "data": data}
            unknown: list[JsonObject] = [{"origin": [data, None], "fields": {}}] * len(
                record["loss"]
            )
            items: list[JsonObject]
            items = unpack_json(record["origins"]) if "origins" in record else unknown
            for index, item in enumerate(items):
                origin, id = item["origin"]
                columns = [*_MEASURES.values(), "picked"]
                scores = {x: record[x][index] for x in columns if x in record}
                tokens = int(record["tokens"][index])
                rows.append({**cell, "origin": origin, "id": id, "scored_tokens": tokens, **scores})
                fields.append((item["fields"], item.get("row", {})))
        return with_own_columns(rows, fields)

    def _p_value(self, measure: str, baseline: Record, record: Record) -> float:
        theirs = baseline[_MEASURES[measure]]
        ours = record[_MEASURES[measure]]
        return paired_test(theirs, ours, self.settings["seed"], _passages(record))

    def check(self) -> None:
        for record in self.records:
            has_row_and_column = len(unpack_json(record["key"])) == 2
            if record["loss"].shape != record["tokens"].shape or not has_row_and_column:
                raise ValueError("its arrays differ in size")
