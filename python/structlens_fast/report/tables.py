"""Results as rows, which the terminal, the page and CSV files all show."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from structlens_fast.about import needs_extra
from structlens_fast.layers.intervals import Band

if TYPE_CHECKING:
    import pandas

Cell: TypeAlias = str | int | float | None
Row: TypeAlias = Sequence[Cell]

_SMALLEST_IN_FOUR_DECIMALS = 5e-5
_LARGE = 10


@dataclass(frozen=True)
class Table:
    """A title, the names of the columns, the rows, and a note on how to read them."""

    title: str
    columns: list[str]
    rows: list[Row]
    note: str = ""

    def records(self) -> list[dict[str, Cell]]:
        """Each row as a dict, by column name."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def to_pandas(self) -> pandas.DataFrame:
        with needs_extra("eval"):
            import pandas

        return pandas.DataFrame(self.rows, columns=self.columns)


def numbered_rows(columns: Iterable[Iterable[float]]) -> list[Row]:
    """One row for each layer or block: its number, and its value in each of the `columns`."""
    rows = zip(*columns, strict=True)
    return [[number, *map(float, values)] for number, values in enumerate(rows)]


def interval_rows(bands: Mapping[str, Band]) -> list[Row]:
    """For each curve and each layer or block: the name, the number, the mean, low and high."""
    return [[name, *row] for name, band in bands.items() for row in numbered_rows(band)]


def spaced(numbers: Iterable[int]) -> str:
    return " ".join(str(number) for number in numbers)


def shown(value: Cell) -> str:
    """A cell as a person reads it. What is undefined shows as a dash."""
    if not isinstance(value, float):
        return "-" if value is None else str(value)
    if math.isnan(value):
        return "-"
    if 0 < abs(value) < _SMALLEST_IN_FOUR_DECIMALS:
        return f"{value:.1e}"
    return f"{value:.4f}" if abs(value) < _LARGE else f"{value:.2f}"
