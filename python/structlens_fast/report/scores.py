"""The reports of pruning, evaluation and confidence."""

from __future__ import annotations

from typing import Any

import numpy as np

from structlens_fast.report.document import Report
from structlens_fast.report.figures import COLOURS, TITLES, label_axes, panels
from structlens_fast.report.tables import Table, shown
from structlens_fast.studies.scores import Confidence, Evaluation, Score
from structlens_fast.trees.inputs import Floats

_MEASURES = {"accuracy": "accuracy", "rouge_l": "ROUGE-L F1", "perplexity": "perplexity"}


def _blocks(blocks: list[int]) -> str:
    return " ".join(map(str, blocks))


def pruning_tables(record: dict[str, Any]) -> list[Table]:
    trials = [
        [_blocks(trial["blocks"]), "; ".join(trial["proposed_by"]), trial["held_out_loss"]]
        for trial in record.get("candidates", [])
    ]
    rows = [["removed blocks", _blocks(record["removed"])], ["chosen by", record["metric"]]]
    rows.append(["repaired blocks", _blocks(record["repaired_blocks"]) or "none"])
    for name, loss in record.get("held_out_loss", {}).items():
        rows.append([f"held-out loss, {name.replace('_', ' ')}", loss])
    result = Table(
        "Result", ["", "value"], rows, "Blocks are numbered as in the dense model, from 0."
    )
    candidates = Table("Candidates", ["blocks", "proposed by", "held-out loss"], trials)
    return [candidates, result] if trials else [result]


def _side_by_side(title: str, scores: list[Score], note: str) -> Table:
    """The layout of Tables 5 and 6."""
    columns = list(dict.fromkeys((score.data, score.measure) for score in scores))
    pruned = any("ratio" in score.model for score in scores)
    rows: dict[int, list[Any]] = {}
    for score in scores:
        model = score.model
        lead = [f"{model.get('ratio', 0):.1%}", model["name"], _blocks(model.get("removed", []))]
        star = "*" if score.p_value is not None and score.p_value < 0.05 else ""
        rows.setdefault(model["row"], lead if pruned else lead[1:2]).append(
            shown(score.value) + star
        )
    names = [f"{'/'.join(data.rstrip('/').split('/')[-2:])} {_MEASURES[m]}" for data, m in columns]
    leading = ["ratio", "metric", "removed blocks"] if pruned else ["model"]
    return Table(title, [*leading, *names], list(rows.values()), note)


def evaluation_report(result: Evaluation) -> Report:
    scores, compared = result.scores, "plans" in result.settings
    baseline = "the first row of the same ratio" if compared else "the first model"
    note = f"* p < 0.05 against {baseline}: McNemar for accuracy, otherwise the paired bootstrap."
    summarised = {score.data for score in scores if score.measure == "rouge_l"}
    tables = {}
    for name, title in (("results", "Texts and questions"), ("summaries", "Summarisation")):
        if chosen := [s for s in scores if (s.data in summarised) == (name == "summaries")]:
            tables[name] = _side_by_side(title, chosen, note)
    tables["scores"] = Table(
        "Every score",
        ["model", "removed", "data", "measure", "value", "items", "p"],
        [
            [
                s.model["name"],
                _blocks(s.model.get("removed", [])),
                s.data,
                s.measure,
                s.value,
                s.items,
                s.p_value,
            ]
            for s in scores
        ],
    )
    summary = list(tables)[:-1] if compared else list(tables)
    return Report(result.settings["model"], result.settings, {}, tables, summary)


def _min_max(curve: Floats) -> Floats:
    return (curve - curve.min()) / (np.ptp(curve) or 1)


def confidence_report(result: Confidence) -> Report:
    degradation, influence = result.degradation.mean(axis=0), result.influence
    figure, (axes,) = panels(1, result.settings["model"])
    axes.bar(
        range(len(degradation)), _min_max(degradation), color="#d9dde3", label="Confidence lost"
    )
    for metric, curve in influence.items():
        axes.plot(_min_max(curve), ".-", color=COLOURS[metric], label=TITLES[metric])
    label_axes(axes, "", "block", "min-max normalised")
    figure.legend(loc="outside lower center", ncols=3, fontsize="small")
    per_block = np.column_stack([degradation, *influence.values()]).tolist()
    tables = {
        "blocks": Table(
            "Confidence lost and influence, per block",
            ["block", "confidence lost", *influence],
            [[block, *row] for block, row in enumerate(per_block)],
        ),
        "correlations": Table(
            "Correlation of influence with confidence lost",
            ["metric", "Pearson", "Pearson p", "Spearman", "Spearman p"],
            [[metric, *values] for metric, values in result.correlations().items()],
            "Over all (sample, block) pairs. A dash means too few pairs, or no variation.",
        ),
    }
    return Report(
        result.settings["model"], result.settings, {"confidence": figure}, tables, list(tables)
    )
