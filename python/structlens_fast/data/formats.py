"""Splits a file into records, by its format."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from pathlib import Path

from structlens_fast._arrays import slices
from structlens_fast.about import needs_extra
from structlens_fast.data.layouts import field_name, flatten, is_list_of_objects
from structlens_fast.data.records import BadRecord, Located, RecordReader, Records
from structlens_fast.data.tables import has_question_header, has_tabbed_columns, table_records
from structlens_fast.feedback import notice, one_line

_START_OF_VALUE = re.compile(r"[^\s,\ufeff]")
_START_OF_OBJECT = re.compile(r'\s*\{\s*"')
_ROLE = r'"(?:role|from)"'
_CONTENT = r'"(?:content|value)"\s*:\s*"(?:\\.|[^"\\])*"\s*,\s*'
# An array whose first object has a role is one chat, and not a list of records.
_START_OF_CHAT = re.compile(rf"\[\s*\{{\s*(?:{_CONTENT})?{_ROLE}")
_NAMES_OF_RECORD_LISTS = ("data", "items", "records", "rows", "examples", "questions")
_LINES_PER_RECORD = 7
_START_OF_RECORD = re.compile(r"^[a-dA-D][ \t]*\n(\s*\S.*\n){2}(\s*[A-Da-d].*\n){3}", re.MULTILINE)
_CHARACTERS_SEARCHED = 20_000
_MOST_TITLE_LINES = 2
MAX_FILE_BYTES = 2**30
_TOO_LARGE = "the file holds more than 1 GiB; take a part of it"
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
SUFFIXES = (".txt", ".raw", ".md", ".parquet", *_JSON_SUFFIXES, *_TABLE_SUFFIXES)
_GZIP_SUFFIX = ".gz"

# By their first bytes: files that are not text, even where they would decode as it.
_OTHER_FORMATS = {
    b"%PDF-": "this is a PDF file; save its text as .txt",
    b"{\\rtf": "this is an RTF file; save its text as .txt",
    b"PK\x03\x04": "this is an Excel, Word or zip file; save a table as CSV, or a text as .txt",
    b"\xd0\xcf\x11\xe0": "this is an Excel or Word file; save a table as CSV, or a text as .txt",
    b"\x1f\x8b": "this file is gzipped; end its name in .gz",
}


def looks_like_json(text: str) -> bool:
    """Tell whether a text starts like a JSON object. RACE and VCSum keep JSON in .txt files."""
    return _START_OF_OBJECT.match(text) is not None


def json_records(text: str, reader: RecordReader) -> Records:
    """Yield the records of a JSON array or of JSON lines, each with its line number."""
    decoder = json.JSONDecoder()
    in_array = False
    line = 1
    start = 0
    end = 0
    while found := _START_OF_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        if found.group() == ("]" if in_array else "[") and not _START_OF_CHAT.match(text, start):
            in_array = not in_array
            end = start + 1
            continue
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"{error.msg}, at line {error.lineno}, column {error.colno}"
            raise BadRecord(line, f"this record is not valid JSON ({place})") from None
        except RecursionError:
            raise BadRecord(line, "this record is nested too deeply") from None
        for record in _unwrapped(value, reader):
            yield Located(line, record)
    if in_array:
        raise BadRecord(line, "the array is not closed; the file may be cut short")


def _unwrapped(value: object, reader: RecordReader) -> list[object]:
    """Return the records in a wrapper such as {"data": [...]}, or else the value itself."""
    if not isinstance(value, dict) or reader.can_read(list(flatten(value))) or "article" in value:
        return [value]
    lists = [name for name, inner in value.items() if is_list_of_objects(inner)]
    if len(lists) != 1:
        return [value]
    # Beside prose, a list may be just that record's comments or annotations.
    has_prose = any(isinstance(inner, str) and " " in inner for inner in value.values())
    if has_prose and field_name(lists[0]) not in _NAMES_OF_RECORD_LISTS:
        return [value]
    return value[lists[0]]


def first_logiqa_line(text: str) -> int | None:
    """Find the line of the first LogiQA record, or None if the text has another format."""
    found = _START_OF_RECORD.search(text, 0, _CHARACTERS_SEARCHED)
    if found is None:
        return None
    above = text[: found.start()]
    if len(above.strip().split("\n")) > _MOST_TITLE_LINES:
        return None
    return above.count("\n") + 1


def logiqa_records(text: str, one_line: int) -> Records:
    lines = [line.strip() for line in text.split("\n")]
    filled = [index for index in range(one_line - 1, len(lines)) if lines[index]]
    for run in slices(len(filled), _LINES_PER_RECORD):
        line = filled[run.start] + 1
        parts = [lines[index] for index in filled[run]]
        if len(parts) < _LINES_PER_RECORD or len(parts[0]) > 1:
            raise BadRecord(line, "expected an answer letter, a context, a question, four options")
        answer, context, question, *options = parts
        record = {"answer": answer, "context": context, "question": question}
        yield Located(line, {**record, "options": _without_labels(options)})


def _without_labels(options: list[str]) -> list[str]:
    """Strip the letters from LogiQA's options. A few records have them out of order."""
    if sorted(option[0].upper() for option in options) == list("ABCD"):
        return [option[1:].lstrip(".．、,:? ") for option in sorted(options, key=str.upper)]
    return [re.sub(r"^[A-D][.．、]\s*", "", option) for option in options]


def format_suffix(path: Path) -> str:
    """Return the suffix that names the file's format, ignoring .gz."""
    return Path(path.name.lower().removesuffix(_GZIP_SUFFIX)).suffix


def _read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(_TOO_LARGE)
    if path.suffix.lower() != _GZIP_SUFFIX:
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"the file cannot be unzipped ({error})") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(_TOO_LARGE)
    return data


def _as_text(data: bytes) -> str:
    for start, advice in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise ValueError(advice)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadRecord(line, "the file is not UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("the file holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def file_text(path: Path) -> str:
    return _as_text(_read_bytes(path))


def _parquet_records(data: bytes) -> Records:
    """Yield the rows of a Parquet file, with row numbers in place of line numbers."""
    with needs_extra("eval"):
        import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
            raise ValueError(_TOO_LARGE)
        rows = file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"the file cannot be read as Parquet ({one_line(error)})") from None
    return (Located(number, row) for number, row in enumerate(rows, start=1))


def file_records(path: Path, reader: RecordReader) -> Records:
    data = _read_bytes(path)
    suffix = format_suffix(path)
    if suffix == ".parquet":
        return _parquet_records(data)
    text = _as_text(data)
    if suffix in _TABLE_SUFFIXES:
        return table_records(text, reader, tabs_first=suffix == ".tsv")
    if suffix in _JSON_SUFFIXES or looks_like_json(text):
        return json_records(text, reader)
    if reader.field is not None or (suffix == ".txt" and has_question_header(text)):
        return table_records(text, reader, tabs_first=True)
    first_record = first_logiqa_line(text)
    if first_record is not None:
        return logiqa_records(text, first_record)
    if has_tabbed_columns(text):
        notice(
            f"{path} is read as one text, though it looks like a table; to read its rows, end its "
            "name in .tsv, or name the text's column with --field"
        )
    return iter([Located(1, text)])
