"""Results as rows, which the terminal, the page and CSV files all show."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from structlens_fast.studies.results import Analysis


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Any]]
    note: str = ""

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def printable(text: str) -> str:
    """`text` with control characters spelled out, as `\\n`."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shown(value: Any) -> str:
    """A cell as a person reads it. What is undefined shows as a dash."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return (
            f"{value:.1e}" if 0 < abs(value) < 5e-5 else f"{value:.{4 if abs(value) < 10 else 2}f}"
        )
    return str(value)


def influence_table(result: Analysis) -> Table:
    curves = zip(*(curve.tolist() for curve in result.influence.values()), strict=True)
    return Table(
        "Influence per block",
        ["block", *result.metrics],
        [[block, *values] for block, values in enumerate(curves)],
        "Block i turns layer i into layer i + 1. Low influence means little change.",
    )
