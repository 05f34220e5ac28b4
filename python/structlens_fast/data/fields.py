"""A record's fields, by names that do not depend on how people spell them."""

from __future__ import annotations

import math

from structlens_fast._types import JsonObject
from structlens_fast.data.layouts import field_name

_DEEPEST_LEVEL = 2


def is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _with_plain_names(record: JsonObject) -> JsonObject:
    return {field_name(key): value for key, value in record.items()}


def flatten(record: JsonObject) -> JsonObject:
    """Adds a dotted name for each field of an object, or of a list of objects."""
    fields = _with_plain_names(record)
    for _ in range(_DEEPEST_LEVEL):
        for name, value in list(fields.items()):
            if isinstance(value, dict):
                for key, inner in _with_plain_names(value).items():
                    fields[f"{name}.{key}"] = inner
            elif is_list_of_objects(value):
                rows = [_with_plain_names(row) for row in value]
                for key in rows[0]:
                    fields[f"{name}.{key}"] = [row.get(key) for row in rows]
    return fields


def text_of(value: object, name: str, strip: bool = True) -> str:
    """A field as text. A missing one is empty."""
    if isinstance(value, dict | list | bytes):
        raise ValueError(f"{name} must be text, not {value!r:.40}")
    is_missing = value is None or (
        isinstance(value, float) and math.isnan(value)
    )  # as pandas writes
    text = "" if is_missing else str(value)
    text.encode()  # JSON can spell lone surrogates, which no tokenizer takes
    return text.strip() if strip else text
