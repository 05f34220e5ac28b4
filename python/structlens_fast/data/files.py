"""Reads the items of a file or a folder."""

from __future__ import annotations

import re
from pathlib import Path

from structlens_fast.data.items import Item, Question, kind_of
from structlens_fast.data.json_records import json_records, looks_like_json
from structlens_fast.data.logiqa import first_logiqa_line, logiqa_records
from structlens_fast.data.records import BadRecord, Located, Records, to_items
from structlens_fast.data.tables import table_records

MAX_FILE_BYTES = 2**30
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
SUFFIXES = (".txt", ".raw", ".md", *_JSON_SUFFIXES, *_TABLE_SUFFIXES)

_SPLITS = ("dev", "val", "test")
_SPLIT_ENDING = re.compile(f"_({'|'.join(_SPLITS)})$")
_ABOUT_THE_DATA = ("readme", "license", "licence")


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("the file is larger than 1 GiB; take a part of it")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadRecord(line, "the file is not UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("the file holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def _records(path: Path) -> Records:
    text = _read_text(path)
    suffix = path.suffix.lower()
    if suffix in _TABLE_SUFFIXES:
        return table_records(text)
    if suffix in _JSON_SUFFIXES or looks_like_json(text):
        return json_records(text)
    first_line = first_logiqa_line(text)
    if first_line is not None:
        return logiqa_records(text, first_line)
    return iter([Located(1, text)])


def _subject(path: Path) -> str:
    """In MMLU's and CMMLU's folders, the file's name. Elsewhere a name says too little."""
    stem = path.stem.lower()
    is_in_a_split = path.absolute().parent.name.lower() in _SPLITS or _SPLIT_ENDING.search(stem)
    if is_in_a_split and path.suffix.lower() == ".csv":
        return _SPLIT_ENDING.sub("", stem)
    return ""


def _items_of_one_kind(records: Records, subject: str, seed: int) -> list[Item]:
    items: list[Item] = []
    for line, record in records:
        try:
            found = to_items(record, subject, seed)
        except ValueError as error:
            raise BadRecord(line, error) from None
        if items and found and kind_of(found[0]) != kind_of(items[0]):
            raise BadRecord(line, f"the records above are {kind_of(items[0])}; this is not")
        items += found
    return items


def _read_file(path: Path, seed: int) -> list[Item]:
    try:
        return _items_of_one_kind(_records(path), _subject(path), seed)
    except BadRecord as error:
        raise ValueError(f"{path}, {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _is_data(path: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
    if is_hidden or path.stem.lower() in _ABOUT_THE_DATA:
        return False
    return path.is_file() and path.suffix.lower() in SUFFIXES


def _read_all(path: Path, seed: int) -> list[Item]:
    if not path.is_dir():
        return _read_file(path, seed)
    files = sorted(file for file in path.rglob("*") if _is_data(file, path))
    return [item for file in files for item in _read_file(file, seed)]


def _subfolder(folder: Path, name: str) -> Path | None:
    matches = (path for path in folder.iterdir() if path.name.lower() == name and path.is_dir())
    return next(matches, None)


def _dev_split_beside(path: Path) -> Path | None:
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    return _subfolder(folder.parent, "dev") if folder.name.lower() in ("test", "val") else None


def read_path(path: Path, seed: int) -> tuple[list[Item], list[Item]]:
    """The items, and for questions those of the dev split that goes with them."""
    test = _subfolder(path, "test") if path.is_dir() else None
    if test and _subfolder(path, "dev"):
        items, examples = read_path(test, seed)
        if examples:  # questions with their shots; a folder of texts is read whole
            return items, examples
    items = _read_all(path, seed)
    dev = _dev_split_beside(path)
    if dev and items and isinstance(items[0], Question):
        return items, _read_all(dev, seed)
    return items, []
