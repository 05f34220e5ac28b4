"""Read CSV and TSV files as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from string import ascii_lowercase
from typing import NamedTuple

from structlens_fast.data.layouts import field_name, holds_a_question
from structlens_fast.data.records import BadRecord, Located, RecordReader, Records

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 30  # for a header
# Without a header, a row is a question, two to four options and the answer's letter, as in MMLU.
_FEWEST_BARE_COLUMNS = 4
_MOST_BARE_COLUMNS = 6
_MOST_TITLE_CELLS = 2
_MOST_TITLE_ROWS = 3  # in a .txt file
_CHARACTERS_SEARCHED = 20_000
_IDENTIFIER = re.compile(r"[\w.-]+", re.ASCII)
# Every cell of a row is either free of quotation marks, or wrapped in them with the inner doubled.
_CELL_OF_A_QUOTING_WRITER = re.compile(r'[^"]*|"([^"]|"")*"')


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Shape(NamedTuple):
    separator: str
    one_line: int  # of the data
    columns: list[str]


def _rows(text: str, separator: str, strict: bool, quoted: bool = True) -> Iterator[_Row]:
    """Yield the rows that are not empty, without their trailing empty cells."""
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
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
    """Normalise a header's names. `Option A` and `choice_a` both become `a`."""
    return [re.sub(r"^(option|choice)_?(?=[a-z]$)", "", field_name(cell)) for cell in cells]


def _is_bare_question(row: _Row) -> bool:
    letters = list(ascii_lowercase[: len(row.cells) - 2])
    return len(row.cells) >= _FEWEST_BARE_COLUMNS and row.cells[-1].lower() in letters


def _first_rows(text: str, separators: str) -> dict[str, list[_Row]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return {
        separator: list(itertools.islice(_rows(text, separator, strict=False), _ROWS_SEARCHED))
        for separator in separators
    }


def _is_header(index: int, rows: list[_Row], reader: RecordReader) -> bool:
    """Tell whether a row is the header. A word such as "sentence" may also be a row's data."""
    names = _column_names(rows[index].cells)
    if not reader.can_read(names):
        return False
    if reader.field is not None or holds_a_question(names):
        return True
    among_questions = all(_is_bare_question(row) for row in rows[index : index + 2])
    has_numbers = any(name.isdigit() for name in names)
    return not among_questions and not (index > 0 and has_numbers)


def _find_shape(text: str, separators: str, reader: RecordReader) -> _Shape:
    starts = _first_rows(text, separators)
    headers = []
    for separator, rows in starts.items():
        header = next((row for at, row in enumerate(rows) if _is_header(at, rows, reader)), None)
        if header is not None:
            headers.append(_Shape(separator, header.line + 1, _column_names(header.cells)))
    if headers:
        return min(headers, key=lambda shape: (shape.one_line, -len(shape.columns)))
    if reader.field is not None:
        raise ValueError(f"no header has a column named {reader.field}")
    return _shape_without_header(starts)


def has_question_header(text: str) -> bool:
    """Tell whether a plain text file is a table of questions, as Excel saves one."""
    starts = _first_rows(text[:_CHARACTERS_SEARCHED], _SEPARATORS)
    return any(
        holds_a_question(_column_names(row.cells))
        for rows in starts.values()
        for row in rows[: _MOST_TITLE_ROWS + 1]
    )


def has_tabbed_columns(text: str) -> bool:
    rows = _first_rows(text[:_CHARACTERS_SEARCHED], "\t")["\t"]
    cells = [len([cell for cell in row.cells if cell]) for row in rows[:-1] or rows]
    return len(rows) > 1 and min(cells) > 1


def _starts_with_an_index(rows: list[_Row]) -> bool:
    """Tell whether the first column holds numbers, ids or a subject, and not the questions."""
    firsts = [row.cells[0] for row in rows]
    if not all(_IDENTIFIER.fullmatch(cell) for cell in firsts):
        return False
    is_numbered = all(any(map(str.isdigit, cell)) for cell in firsts)
    is_constant = len(firsts) > 1 and len(set(firsts)) == 1
    return is_numbered or is_constant or any(row.cells[1].endswith(("?", "？")) for row in rows)


def _shape_without_header(starts: dict[str, list[_Row]]) -> _Shape:
    widths = {
        separator: [len(row.cells) for row in rows if _is_bare_question(row)]
        for separator, rows in starts.items()
    }
    separator = max(widths, key=lambda separator: len(widths[separator]))
    if not widths[separator]:
        raise ValueError(
            "no header was found; name the columns question, A, B, ..., answer, or name the "
            "text's column with --field"
        )
    width = max(widths[separator], key=widths[separator].count)
    if width > _MOST_BARE_COLUMNS:  # more options, or an index or a subject? Only a header can tell
        raise ValueError(f"{width} columns need a header: question, A, B, ..., answer")
    if _starts_with_an_index([row for row in starts[separator] if _is_bare_question(row)]):
        raise ValueError(
            "the first column looks like an index or a subject, so the table needs a header: "
            "id, question, A, B, ..., answer"
        )
    first = next(row for row in starts[separator] if len(row.cells) > _MOST_TITLE_CELLS)
    return _Shape(separator, first.line, ["question", *ascii_lowercase[: width - 2], "answer"])


def _uses_quoting(header: str, body: str, shape: _Shape) -> bool:
    """Tell whether quotation marks enclose cells, as in spreadsheets, or are text, as in GLUE."""
    if shape.separator != "\t" or '"' not in body or '"' in header:
        return True
    width = len(shape.columns)
    lines = [line.split("\t") for line in body.split("\n") if line.strip()]
    if any(len(cells) < width or any(cells[width:]) for cells in lines):
        return True  # taken line by line, it is no table
    cells = [cell.strip() for cells in lines for cell in cells]
    if all(_CELL_OF_A_QUOTING_WRITER.fullmatch(cell) for cell in cells):
        if holds_a_question(shape.columns) or any('""' in cell for cell in cells):
            return True
    elif width > 1 or not _joins_lines(body, len(lines)):
        return False
    raise ValueError(
        "its quotation marks could be a part of the text, or quoting around it; save the file as "
        "CSV or JSON lines"
    )


def _joins_lines(body: str, lines: int) -> bool:
    """Tell whether the table parses as quoted cells, some of which span several lines."""
    try:
        return len(list(_rows(body, "\t", strict=True))) < lines
    except BadRecord:
        return False


def table_records(text: str, reader: RecordReader, tabs_first: bool) -> Records:
    shape = _find_shape(text, "\t" + _SEPARATORS if tabs_first else _SEPARATORS, reader)
    separator, one_line, columns = shape
    for name in columns:
        if name and columns.count(name) > 1:
            raise BadRecord(one_line - 1, f"the column {name} appears twice")
    *above, body = f"{text}\n".split("\n", one_line - 1)
    header = above[-1] if above else ""
    last_column_is_unnamed = header.rstrip(" ").endswith(separator)
    quoted = _uses_quoting(header, body, shape)

    # Blank lines in place of those above keep the line numbers, whatever a title holds.
    for line, cells in _rows("\n" * len(above) + body, separator, strict=True, quoted=quoted):
        if _column_names(cells) == columns:
            continue
        if last_column_is_unnamed and len(cells) == len(columns) + 1 and cells[-1].isdigit():
            cells.pop()  # a row index, as in CMMLU
        lacks_answer = "answer" in columns[len(cells) :]
        if len(cells) > len(columns) or lacks_answer:
            raise BadRecord(line, f"this row fills {len(cells)} of {len(columns)} columns")
        yield Located(line, dict(itertools.zip_longest(columns, cells, fillvalue="")))
