"""Reads the items of a file or a folder."""

from __future__ import annotations

import re
from pathlib import Path

from structlens_fast.data.formats import SUFFIXES, file_records, format_suffix
from structlens_fast.data.items import Item, Origin, Question, kind_of
from structlens_fast.data.records import BadRecord, RecordReader, Records
from structlens_fast.feedback import notice

_SPLITS = ("dev", "val", "test")
_SPLIT_ENDING = re.compile(f"_({'|'.join(_SPLITS)})$")
_ABOUT_THE_DATA = ("readme", "license", "licence")


def _subject(path: Path) -> str:
    """Take the subject from the file's name, if the file lies in a folder like MMLU's."""
    stem = Path(path.name.lower().removesuffix(".gz")).stem
    is_in_a_split = path.absolute().parent.name.lower() in _SPLITS or _SPLIT_ENDING.search(stem)
    if is_in_a_split and format_suffix(path) == ".csv":
        return _SPLIT_ENDING.sub("", stem)
    return ""


def _items_of_one_kind(records: Records, path: Path, reader: RecordReader) -> list[Item]:
    subject = _subject(path)
    items: list[Item] = []
    for line, record in records:
        try:
            found = reader.items(record, subject, Origin(str(path), f"line {line}"))
        except ValueError as error:
            raise BadRecord(line, error) from None
        if items and found and kind_of(found[0]) != kind_of(items[0]):
            raise BadRecord(line, f"the records above are {kind_of(items[0])}; this is not")
        items += found
    return items


def _read_file(path: Path, reader: RecordReader) -> list[Item]:
    try:
        return _items_of_one_kind(file_records(path, reader), path, reader)
    except BadRecord as error:
        raise ValueError(f"{path}, {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _may_be_data(path: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
    return path.is_file() and not is_hidden and path.stem.lower() not in _ABOUT_THE_DATA


def data_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if _may_be_data(file, folder))


def _read_all(path: Path, reader: RecordReader) -> list[Item]:
    if not path.is_dir():
        return _read_file(path, reader)
    files = data_files(path)
    readable = [file for file in files if format_suffix(file) in SUFFIXES]
    skipped = sorted(set(files) - set(readable))
    if skipped:
        notice(
            f"{len(skipped)} of the {len(files)} files in {path} are of unknown kinds and were "
            f"left out, such as {skipped[0].name}"
        )
    return [item for file in readable for item in _read_file(file, reader)]


def _subfolder(folder: Path, name: str) -> Path | None:
    matches = (path for path in folder.iterdir() if path.name.lower() == name and path.is_dir())
    return next(matches, None)


def _dev_split_beside(path: Path) -> Path | None:
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    return _subfolder(folder.parent, "dev") if folder.name.lower() in ("test", "val") else None


def read_path(path: Path, reader: RecordReader) -> tuple[list[Item], list[Item]]:
    """Read a file or folder. Return its items, and the solved questions of its dev split."""
    test = _subfolder(path, "test") if path.is_dir() else None
    if test and _subfolder(path, "dev"):
        items, examples = read_path(test, reader)
        if examples:  # questions with their shots; a folder of texts is read whole
            return items, examples
    items = _read_all(path, reader)
    dev = _dev_split_beside(path)
    if dev and items and isinstance(items[0], Question):
        return items, _read_all(dev, reader)
    return items, []
