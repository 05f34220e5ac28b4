"""The tables of a pruning's record, and the figure of several."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from structlens_fast._types import JsonObject
from structlens_fast.report.tables import Row, Table, spaced
from structlens_fast.studies.pruning.model_card import RATIO, verdict_note, verdict_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MILLION = 1e6
_SCORES = {"held_out_loss": "held-out loss", "kl": "KL on text", "probe_kl": "KL on probes"}


def pruning_tables(record: JsonObject) -> list[Table]:
    tables = []
    if "candidates" in record:
        candidates: list[Row] = [
            [
                spaced(trial["blocks"]),
                "; ".join(trial["proposed_by"]),
                *(trial.get(x) for x in _SCORES),
            ]
            for trial in record["candidates"]
        ]
        tables.append(Table("Candidates", ["blocks", "proposed by", *_SCORES.values()], candidates))
    rows: list[Row] = [
        ["removed blocks", spaced(record["removed"])],
        ["chosen by", record["metric"]],
        ["repaired blocks", spaced(record["repaired_blocks"]) or "none"],
    ]
    if record.get("pooled_blocks"):
        rows.append(["took neurons of removed blocks", spaced(record["pooled_blocks"])])
    for name, loss in record.get("held_out_loss", {}).items():
        rows.append([f"held-out loss, {name.replace('_', ' ')}", loss])
    if "healing" in record:
        healing = record["healing"]
        rows.append(["tokens of healing", healing["tokens"]])
        for when, step in (("before", 0), ("after", healing["kept_step"])):
            rows.append([f"held-out cost {when} healing", healing["held_out_cost"][str(step)]])
    note = "Blocks are numbered as in the dense model, from 0."
    tables.append(Table("Result", ["", "value"], rows, note))
    if "verdict" in record:
        measures: list[Row] = list(verdict_rows(record))
        tables.append(Table("Verdict", ["", "dense", "pruned"], measures, verdict_note(record)))
    return tables


def advice_tables(advice: JsonObject) -> list[Table]:
    """Show what a dry run found, with the cheapest block first."""
    blocks = sorted(advice["blocks"], key=lambda block: block["cost"])
    rows: list[Row] = [
        [x["block"], x["cost"], x["kl"], ", ".join(x["lost"]), *x["influence"].values()]
        for x in blocks
    ]
    columns = ["block", "cost", "KL on text", "abilities lost", *blocks[0]["influence"]]
    repair = "after a quick repair" if advice["with_repair"] else "without repair"
    note = (
        f"Each block is removed alone, {repair}; blocks that are removed together can cost more. "
        "The last columns are each metric's influence."
    )
    memory = advice["gigabytes"]
    needs: list[Row] = [
        ["blocks to remove", spaced(advice["counts"])],
        ["minutes", f"{advice['minutes']:,.1f}"],
        ["GB at the peak", f"{memory['weights'] + memory['beside_the_weights']:,.1f}"],
        ["GB of that beside the weights", f"{memory['beside_the_weights']:,.1f}"],
        ["GB of room beside the weights", f"{memory['room']:,.1f}"],
    ]
    left_out = "Loading and saving are not counted, nor is the memory of Python and its libraries."
    return [
        Table("What each block costs", columns, rows, note),
        Table("The real run", ["", "estimate"], needs, left_out),
    ]


def _estimates(series: list[JsonObject]) -> dict[str, list[list[float | None]]]:
    """List each measure's [value, low, high] for the dense model and then each pruned one."""
    verdicts = [record["verdict"] for record in series]
    return {
        name: [
            verdicts[0]["dense"].get(name, [0.0 if name == "KL" else 1.0] * len(value)),
            *(verdict["pruned"][name] for verdict in verdicts),
        ]
        for name, value in verdicts[0]["pruned"].items()
        if isinstance(value, list)
    }


def _parameters(series: list[JsonObject]) -> list[int | None]:
    pruned = [record["verdict"]["pruned"]["parameters"] for record in series]
    return [series[0]["verdict"]["dense"]["parameters"], *pruned]


def series_table(series: list[JsonObject]) -> Table:
    estimates = _estimates(series)
    removed = ["none", *(spaced(record["removed"]) for record in series)]
    rows: list[Row] = [
        [removed[row], size, *(values[row][0] for values in estimates.values())]
        for row, size in enumerate(_parameters(series))
    ]
    columns = ["removed blocks", "parameters", *estimates]
    return Table("Quality against size", columns, rows, "Each model's card has the intervals.")


def series_figure(series: list[JsonObject]) -> Figure:
    """Draw quality against size: in parameters, or in blocks for a quantised model."""
    from structlens_fast.report.plots import label_axes, panels

    sizes = np.array(_parameters(series), dtype=float) / _MILLION
    unit = "parameters, millions"
    if np.isnan(sizes).any():
        sizes = series[0]["blocks"] - np.array([0, *(len(x["removed"]) for x in series)], float)
        unit = "blocks"
    figure, (text, kl, shares) = panels(3, f"{series[0]['model']}: quality against size")
    measures = _estimates(series)
    if RATIO in measures:  # which the records of older releases lack
        del measures["perplexity"]
    for name, estimates in measures.items():
        value, low, high = np.array(estimates, dtype=float).T
        axes = text if name.startswith("perplexity") else kl if name == "KL" else shares
        axes.errorbar(sizes, value, [value - low, high - value], fmt="o-", capsize=2, label=name)
    label_axes(text, "Perplexity", unit, "")
    text.legend(fontsize="small")
    label_axes(kl, "KL from the dense model", unit, "nats")
    label_axes(shares, "Agreement and probes", unit, "share of tokens")
    shares.set_ylim(0, 1.02)
    shares.legend(fontsize="small")
    return figure
