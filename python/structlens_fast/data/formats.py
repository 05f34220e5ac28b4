"""Splits a file into records, by its format."""

from __future__ import annotations

import gzip
import io
import zlib
from pathlib import Path

from structlens_fast.about import needs_extra
from structlens_fast.data.json_records import json_records, looks_like_json
from structlens_fast.data.logiqa import first_logiqa_line, logiqa_records
from structlens_fast.data.records import BadRecord, Located, RecordReader, Records
from structlens_fast.data.tables import has_question_header, has_tabbed_columns, table_records
from structlens_fast.feedback import first_line, notice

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


def format_suffix(path: Path) -> str:
    """The suffix that names the format, under any .gz."""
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
    """A row's number stands for its line."""
    with needs_extra("eval"):
        import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
            raise ValueError(_TOO_LARGE)
        rows = file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"the file cannot be read as Parquet ({first_line(error)})") from None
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
