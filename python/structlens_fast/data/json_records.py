"""JSON lines, one JSON value, or an array of records, which may sit inside one object."""

from __future__ import annotations

import json
import re

from structlens_fast.data.fields import flatten, is_list_of_objects
from structlens_fast.data.layouts import field_name
from structlens_fast.data.records import BadRecord, Located, RecordReader, Records

_START_OF_VALUE = re.compile(r"[^\s,\ufeff]")
_START_OF_OBJECT = re.compile(r'\s*\{\s*"')
_ROLE = r'"(?:role|from)"'
_CONTENT = r'"(?:content|value)"\s*:\s*"(?:\\.|[^"\\])*"\s*,\s*'
# An array whose first object has a role is one chat, and not a list of records.
_START_OF_CHAT = re.compile(rf"\[\s*\{{\s*(?:{_CONTENT})?{_ROLE}")
_NAMES_OF_RECORD_LISTS = ("data", "items", "records", "rows", "examples", "questions")


def looks_like_json(text: str) -> bool:
    """RACE and VCSum keep JSON in .txt files."""
    return _START_OF_OBJECT.match(text) is not None


def json_records(text: str, reader: RecordReader) -> Records:
    """An outer array is opened by hand, so that each of its records gets its own line number."""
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
    """The records in {"data": [...]}, or else the value itself."""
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
