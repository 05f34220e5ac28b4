"""JSON lines, one JSON value, or an array of records, which may sit inside one object."""

from __future__ import annotations

import json
import re

from structlens_fast.data.fields import is_list_of_objects
from structlens_fast.data.layouts import field_name
from structlens_fast.data.records import BadRecord, Located, Records

_START_OF_VALUE = re.compile(r"[^\s,\ufeff]")
_START_OF_OBJECT = re.compile(r'\s*\{\s*"')
_FIELDS_OF_A_RECORD = ("question", "article", "text")


def looks_like_json(text: str) -> bool:
    """RACE and VCSum keep JSON in .txt files."""
    return _START_OF_OBJECT.match(text) is not None


def json_records(text: str) -> Records:
    """An outer array is opened by hand, so that each of its records gets its own line number."""
    decoder = json.JSONDecoder()
    in_array = False
    line = 1
    start = 0
    end = 0
    while found := _START_OF_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        if found.group() == ("]" if in_array else "["):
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
        for record in _unwrapped(value):
            yield Located(line, record)
    if in_array:
        raise BadRecord(line, "the array is not closed; the file may be cut short")


def _unwrapped(value: object) -> list[object]:
    """The records in {"data": [...]}, or else the value itself."""
    if not isinstance(value, dict) or any(field_name(key) in _FIELDS_OF_A_RECORD for key in value):
        return [value]
    lists = [inner for inner in value.values() if is_list_of_objects(inner)]
    return lists[0] if len(lists) == 1 else [value]
