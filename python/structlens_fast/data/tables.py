"""CSV and TSV files, as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from string import ascii_lowercase
from typing import NamedTuple

from structlens_fast.data.layouts import field_name, is_known
from structlens_fast.data.records import BadRecord, Located, Records

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 30  # for a header
# Without a header, a row is a question, two to four options and the answer's letter, as in MMLU.
_FEWEST_BARE_COLUMNS = 4
_MOST_BARE_COLUMNS = 6
_MOST_TITLE_CELLS = 2


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Shape(NamedTuple):
    separator: str
    first_line: int  # of the data
    columns: list[str]


def _rows(text: str, separator: str, strict: bool) -> Iterator[_Row]:
    """The rows that are not empty, without their trailing empty cells."""
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadRecord(line, f"a quotation mark is misplaced or not closed ({error})") from None


def _column_names(cells: list[str]) -> list[str]:
    """`Option A` and `choice_a` both become `a`."""
    return [re.sub(r"^(option|choice)_?(?=[a-z]$)", "", field_name(cell)) for cell in cells]


def _is_bare_question(row: _Row) -> bool:
    letters = list(ascii_lowercase[: len(row.cells) - 2])
    return len(row.cells) >= _FEWEST_BARE_COLUMNS and row.cells[-1].lower() in letters


def _find_shape(text: str) -> _Shape:
    starts = {
        separator: list(itertools.islice(_rows(text, separator, strict=False), _ROWS_SEARCHED))
        for separator in _SEPARATORS
    }
    headers = [
        _Shape(separator, row.line + 1, _column_names(row.cells))
        for separator, rows in starts.items()
        for row in rows
        if is_known(_column_names(row.cells))
    ]
    if headers:
        return max(headers, key=lambda shape: len(shape.columns))
    return _shape_without_header(starts)


def _shape_without_header(starts: dict[str, list[_Row]]) -> _Shape:
    widths = {
        separator: [len(row.cells) for row in rows if _is_bare_question(row)]
        for separator, rows in starts.items()
    }
    separator = max(widths, key=lambda separator: len(widths[separator]))
    if not widths[separator]:
        raise ValueError(
            "no header was found; name the columns question, A, B, ..., answer, or text"
        )
    width = max(widths[separator], key=widths[separator].count)
    if width > _MOST_BARE_COLUMNS:  # more options, or an index or a subject? Only a header can tell
        raise ValueError(f"{width} columns need a header: question, A, B, ..., answer")
    first = next(row for row in starts[separator] if len(row.cells) > _MOST_TITLE_CELLS)
    return _Shape(separator, first.line, ["question", *ascii_lowercase[: width - 2], "answer"])


def table_records(text: str) -> Records:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    separator, first_line, columns = _find_shape(text)
    for name in columns:
        if name and columns.count(name) > 1:
            raise BadRecord(first_line - 1, f"the column {name} appears twice")
    *above, body = f"{text}\n".split("\n", first_line - 1)
    last_column_is_unnamed = bool(above) and above[-1].rstrip(" ").endswith(separator)

    # Blank lines in place of those above keep the line numbers, whatever a title holds.
    for line, cells in _rows("\n" * len(above) + body, separator, strict=True):
        if _column_names(cells) == columns:
            continue
        if last_column_is_unnamed and len(cells) == len(columns) + 1 and cells[-1].isdigit():
            cells.pop()  # a row index, as in CMMLU
        lacks_answer = "answer" in columns[len(cells) :]
        if len(cells) > len(columns) or lacks_answer:
            raise BadRecord(line, f"this row fills {len(cells)} of {len(columns)} columns")
        yield Located(line, dict(itertools.zip_longest(columns, cells, fillvalue="")))
