"""A pruning's record as tables and as a model card, and the figure of several."""

from __future__ import annotations

import re
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
import yaml

from structlens_fast._types import JsonObject
from structlens_fast.about import WRITTEN_BY
from structlens_fast.feedback import printable
from structlens_fast.pruning.record import (
    FACTS_KL,
    RATIO,
    Estimate,
    Measures,
    PruningRecord,
    Verdict,
)
from structlens_fast.report.tables import Row, Table, spaced

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LARGE = 10

_MILLION = 1e6


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3f}" if abs(value) < _LARGE else f"{value:,.1f}"


def format_cell(value: Estimate | float | None) -> str:
    """Format a value. A list is an estimate and the two ends of its interval."""
    estimate, low, high = value if isinstance(value, list) else (value, None, None)
    if estimate is None:
        return "-"
    if low is None or high is None:
        return _number(estimate)
    return f"{_number(estimate)} ({_number(low)} to {_number(high)})"


def verdict_rows(verdict: Verdict) -> list[list[str]]:
    """List each measure with its values for the dense and the pruned model."""
    dense = verdict.dense.by_name
    pruned = verdict.pruned.by_name
    return [[name, format_cell(dense.get(name)), format_cell(pruned[name])] for name in pruned]


def verdict_note(verdict: Verdict, dtype: str) -> str:
    note = (
        f"On {verdict.tokens:,} tokens of {verdict.text}, and on probes, none of which any "
        f"search or fit saw; in {dtype}, with 95% intervals. A probe's figure is the share of "
        "tokens right. A ratio is to the dense model, on the same windows; the story and code are "
        "fixed."
    )
    if FACTS_KL in verdict.pruned.estimates:
        note += (
            f" The {FACTS_KL} shows lost knowledge: it covers the words that the dense model "
            "recalls in fixed statements of fact, and tends to rise as accuracy falls."
        )
    if verdict.much_worse_on:
        note += f" The loss is much larger on {' and '.join(verdict.much_worse_on)}."
    if verdict.collapsed:
        note += f" These abilities collapsed: {', '.join(verdict.collapsed)}."
    return note


def _code(text: str) -> str:
    """Quote the user's text as Markdown code, so that it shows exactly as it is."""
    fence = "`" * (1 + max((len(run) for run in re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}"


def model_card(record: PruningRecord, metadata: JsonObject) -> str:
    """Write the card, with the hub's `metadata` and every warning that the model's maker saw."""
    dense = record.dense
    removed = ", ".join(map(str, record.choice.removed))
    sentences = [f"{WRITTEN_BY} removed these blocks, counted from 0: {removed}."]
    if record.repaired_blocks:
        sentences.append("The rest were repaired in closed form.")
    if record.healing and record.healing.kept_step:
        sentences.append(f"It was healed by distillation on {record.healing.tokens:,} tokens.")
    if dense.revision:
        sentences.append(f"The dense model's revision is {_code(dense.revision)}.")
    sentences.append("The dense model's licence applies. `pruning.json` has the details.")
    parts = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---",
        f"# {_code(dense.model)} without {len(record.choice.removed)} of {dense.blocks} blocks",
        " ".join(sentences),
    ]
    if record.warnings:
        parts += ["## Warnings", "\n".join(f"- {_as_text(text)}" for text in record.warnings)]
    parts.append("## Evaluation")
    if record.verdict:
        rows = [["", "Dense", "Pruned"], ["---", "--:", "--:"], *verdict_rows(record.verdict)]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        parts.append(f"{verdict_note(record.verdict, dense.dtype)} Nothing else was measured.")
    else:
        parts.append("This model was not evaluated. Measure it on your task before you use it.")
    return "\n\n".join(parts) + "\n"


def _as_text(text: str) -> str:
    """Escape what Markdown would take for markup."""
    return re.sub(r"[\\`*\[\]<>&]", r"\\\g<0>", printable(text))


def _result_rows(record: PruningRecord) -> list[Row]:
    rows: list[Row] = [
        ["removed blocks", spaced(record.choice.removed)],
        ["chosen by", record.choice.metric],
        ["repaired blocks", spaced(record.repaired_blocks) or "none"],
    ]
    if record.repair:
        if record.repair.pooled_blocks:
            rows.append(["took neurons of removed blocks", spaced(record.repair.pooled_blocks)])
        for name, loss in asdict(record.repair.held_out_loss).items():
            rows.append([f"held-out loss, {name.replace('_', ' ')}", loss])
    if record.healing:
        rows.append(["tokens of healing", record.healing.tokens])
        for when, step in (("before", 0), ("after", record.healing.kept_step)):
            rows.append([f"held-out cost {when} healing", record.healing.held_out_cost[str(step)]])
    return rows


def pruning_tables(record: PruningRecord) -> list[Table]:
    tables = []
    if record.choice.candidates is not None:
        candidates: list[Row] = [
            [spaced(x.blocks), "; ".join(x.proposed_by), x.kl, x.recall_kl, x.probe_kl]
            for x in record.choice.candidates
        ]
        columns = ["blocks", "proposed by", "KL on text", "KL on recall", "KL on probes"]
        tables.append(Table("Candidates", columns, candidates))
    note = "Blocks are numbered as in the dense model, from 0."
    tables.append(Table("Result", ["", "value"], _result_rows(record), note))
    if record.verdict:
        speeds = [format_cell(record.tokens_per_second[model]) for model in ("dense", "pruned")]
        measures: list[Row] = [
            *verdict_rows(record.verdict),
            [f"tokens generated per second, on {record.dense.device}", *speeds],
        ]
        note = verdict_note(record.verdict, record.dense.dtype)
        tables.append(Table("Verdict", ["", "dense", "pruned"], measures, note))
    return tables


def _models(series: list[PruningRecord]) -> list[Measures]:
    """List the measures of the dense model, and then those of each pruned one."""
    verdicts = [record.verdict for record in series if record.verdict]
    return [verdicts[0].dense, *(verdict.pruned for verdict in verdicts)]


def _estimates(series: list[PruningRecord]) -> dict[str, list[Estimate]]:
    """List each measure that all pruned models have, for the dense model and then for those."""
    dense, *pruned = (model.estimates for model in _models(series))
    found = {}
    for name in pruned[0]:
        of_itself: Estimate = [0, 0, 0] if name.startswith("KL") else [1, 1, 1]
        found[name] = [dense.get(name, of_itself), *(model[name] for model in pruned)]
    return found


def _parameters(series: list[PruningRecord]) -> list[int | None]:
    return [model.sizes["parameters"] for model in _models(series)]


def series_table(series: list[PruningRecord]) -> Table:
    estimates = _estimates(series)
    removed = ["none", *(spaced(record.choice.removed) for record in series)]
    rows: list[Row] = [
        [removed[row], size, *(values[row][0] for values in estimates.values())]
        for row, size in enumerate(_parameters(series))
    ]
    columns = ["removed blocks", "parameters", *estimates]
    return Table("Quality against size", columns, rows, "Each model's card has the intervals.")


def series_figure(series: list[PruningRecord]) -> Figure:
    """Draw quality against size: in parameters, or in blocks for a quantised model."""
    from structlens_fast.report.plots import label_axes, panels

    sizes = np.array(_parameters(series), dtype=float) / _MILLION
    unit = "parameters, millions"
    if np.isnan(sizes).any():
        sizes = series[0].dense.blocks - np.array(
            [0, *(len(x.choice.removed) for x in series)], float
        )
        unit = "blocks"
    figure, (text, kl, shares) = panels(3, f"{series[0].dense.model}: quality against size")
    measures = _estimates(series)
    if RATIO in measures:  # which is the better guide, and has another scale
        del measures["perplexity"]
    for name, estimates in measures.items():
        value, low, high = np.array(estimates, dtype=float).T
        axes = text if name.startswith("perplexity") else kl if name.startswith("KL") else shares
        axes.errorbar(sizes, value, [value - low, high - value], fmt="o-", capsize=2, label=name)
    label_axes(text, "Perplexity", unit, "")
    text.legend(fontsize="small")
    label_axes(kl, "KL from the dense model", unit, "nats")
    kl.legend(fontsize="small")
    label_axes(shares, "Agreement and probes", unit, "share of tokens")
    shares.set_ylim(0, 1.02)
    shares.legend(fontsize="small")
    return figure
