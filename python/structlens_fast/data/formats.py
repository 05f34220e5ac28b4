"""Splits a file into records, each with the line on which it starts."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from structlens_fast.data.layouts import field_name, is_known

MAX_FILE_BYTES = 2**30
SUFFIXES = (".txt", ".raw", ".md", ".json", ".jsonl", ".ndjson", ".csv", ".tsv")
# A record's first lines: the answer, a context, a question and options. A title may stand above.
_LOGIQA = re.compile(r"^[a-dA-D][ \t]*\n(\s*\S.*\n){2}(\s*[A-Da-d].*\n){3}", re.MULTILINE)

Records = Iterator[tuple[int, Any]]


class BadRecord(ValueError):
    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")


def read_records(path: Path) -> Records:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("the file is larger than 1 GiB; take a part of it")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadRecord(line, "the file is not UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("the file holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return _table(text)
    # RACE and VCSum keep JSON in .txt files, and LogiQA has a format of its own.
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*\{\s*"', text):
        return _json(text)
    if (first := _LOGIQA.search(text, 0, 20_000)) and text[: first.start()].strip().count("\n") < 2:
        return _logiqa("\n" * text.count("\n", 0, first.start()) + text[first.start() :])
    return iter([(1, text)])


def _json(text: str) -> Records:
    """JSON lines, one value, or an array of records, which may sit inside one object."""
    decoder, gap = json.JSONDecoder(), re.compile(r"[\s,\ufeff]*")
    at, line, counted, in_array = 0, 1, 0, False
    while (at := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        if text[at] == ("]" if in_array else "["):
            at, in_array = at + 1, not in_array
            continue
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            place = f"{error.msg}, at line {error.lineno}, column {error.colno}"
            raise BadRecord(line, f"this record is not valid JSON ({place})") from None
        except RecursionError:
            raise BadRecord(line, "this record is nested too deeply") from None
        yield from ((line, record) for record in _unwrapped(value))
    if in_array:
        raise BadRecord(line, "the array is not closed; the file may be cut short")


def _unwrapped(value: Any) -> list[Any]:
    if isinstance(value, dict) and not {"question", "article", "text"} & set(
        map(field_name, value)
    ):
        lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(lists) == 1:
            return lists[0]
    return [value]


def _logiqa(text: str) -> Records:
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    for start in range(0, len(lines), 7):
        number, parts = lines[start][0], [line for _, line in lines[start : start + 7]]
        if len(parts) < 7 or len(parts[0]) > 1:
            raise BadRecord(
                number, "expected an answer letter, a context, a question, four options"
            )
        answer, context, question, *options = parts
        # The letters are the options' labels, in a few records out of order or missing.
        if sorted(option[0].upper() for option in options) == list("ABCD"):
            options = [o[1:].lstrip(".．、,:? ") for o in sorted(options, key=str.upper)]
        else:
            options = [re.sub(r"^[A-D][.．、]\s*", "", option) for option in options]
        yield (
            number,
            {"answer": answer, "context": context, "question": question, "options": options},
        )


def _rows(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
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
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadRecord(line, f"a quotation mark is misplaced or not closed ({error})") from None


def _is_bare_question(cells: list[str]) -> bool:
    """MMLU has no header: a question, its options, and the answer's letter."""
    return len(cells) >= 4 and cells[-1].lower() in list(ascii_lowercase[: len(cells) - 2])


def _column(cell: str) -> str:
    return re.sub(r"^(option|choice)_?(?=[a-z]$)", "", field_name(cell))


def _find_columns(text: str) -> tuple[str, int, list[str]]:
    """The separator, the first line of data, and the column names."""
    starts = {s: list(itertools.islice(_rows(text, s, strict=False), 30)) for s in ",;\t|"}
    headers = [
        (separator, line + 1, list(map(_column, cells)))
        for separator, rows in starts.items()
        for line, cells in rows
        if is_known(list(map(_column, cells)))
    ]
    if headers:
        return max(headers, key=lambda found: len(found[2]))
    separator = max(starts, key=lambda s: sum(_is_bare_question(cells) for _, cells in starts[s]))
    widths = [len(cells) for _, cells in starts[separator] if _is_bare_question(cells)]
    if not widths:
        raise ValueError(
            "no header was found; name the columns question, A, B, ..., answer, or text"
        )
    width = max(widths, key=widths.count)
    if width > 6:  # more options, or an index or a subject column? Only a header can tell.
        raise ValueError(f"{width} columns need a header: question, A, B, ..., answer")
    first = next(line for line, cells in starts[separator] if len(cells) > 2)  # below any title
    return separator, first, ["question", *ascii_lowercase[: width - 2], "answer"]


def _table(text: str) -> Records:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    separator, first, names = _find_columns(text)
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise BadRecord(first - 1, f"the column {twice[0]} appears twice")
    unnamed_last = first > 1 and text.split("\n", first)[first - 2].rstrip(" ").endswith(separator)
    body = "\n" * (first - 1) + "".join(text.split("\n", first - 1)[first - 1 :])
    for line, cells in _rows(body, separator, strict=True):
        if list(map(_column, cells)) == names:
            continue
        if len(cells) == len(names) + 1 and cells[-1].isdigit() and unnamed_last:
            cells.pop()  # a row index, as in CMMLU
        lacks_answer = "answer" in names[len(cells) :]
        if len(cells) > len(names) or lacks_answer:
            raise BadRecord(line, f"this row fills {len(cells)} of {len(names)} columns")
        yield line, dict(itertools.zip_longest(names, cells, fillvalue=""))
