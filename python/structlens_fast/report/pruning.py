"""The tables of a pruning's record."""

from __future__ import annotations

from structlens_fast._types import JsonObject
from structlens_fast.report.tables import Row, Table, spaced
from structlens_fast.results.verdict import verdict_note, verdict_rows

_SCORES = {"held_out_loss": "held-out loss", "kl": "KL on text", "probe_kl": "KL on probes"}


def pruning_tables(record: JsonObject) -> list[Table]:
    tables = []
    if "candidates" in record:
        trials: list[Row] = [
            [
                spaced(trial["blocks"]),
                "; ".join(trial["proposed_by"]),
                *(trial.get(x) for x in _SCORES),
            ]
            for trial in record["candidates"]
        ]
        tables.append(Table("Candidates", ["blocks", "proposed by", *_SCORES.values()], trials))
    rows: list[Row] = [
        ["removed blocks", spaced(record["removed"])],
        ["chosen by", record["metric"]],
        ["repaired blocks", spaced(record["repaired_blocks"]) or "none"],
    ]
    for name, loss in record.get("held_out_loss", {}).items():
        rows.append([f"held-out loss, {name.replace('_', ' ')}", loss])
    note = "Blocks are numbered as in the dense model, from 0."
    tables.append(Table("Result", ["", "value"], rows, note))
    if "verdict" in record:
        measures: list[Row] = list(verdict_rows(record))
        tables.append(Table("Verdict", ["", "dense", "pruned"], measures, verdict_note(record)))
    return tables
