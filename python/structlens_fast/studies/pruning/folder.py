"""A pruned model's folder: a standard checkpoint, and pruning.json, which lists its files."""

from __future__ import annotations

import hashlib
from pathlib import Path

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.about import is_written_by_us
from structlens_fast.runs.atomic_write import (
    PARTIAL_SUFFIX,
    FolderFormat,
    matching_files,
    read_marker,
    write_json,
)

FORMAT_VERSION = 1
RECORD = "pruning.json"
CARD = "README.md"
#: Resume files. A folder holding only `.partial` files counts as empty.
JOURNAL = f"search{PARTIAL_SUFFIX}"
TRAINING_STATE = f"healing{PARTIAL_SUFFIX}"

# The files of a checkpoint whose record has no list of them.
_USUAL_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "model-?????-of-?????.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)


def _card_digest(folder: Path) -> str | None:
    card = folder / CARD
    return hashlib.sha256(card.read_bytes()).hexdigest() if card.is_file() else None


def _own_files(folder: Path) -> list[Path]:
    record = read_marker(folder / RECORD)
    if not is_written_by_us(record):
        return []
    if "files" not in record:
        return matching_files(folder, [RECORD, *_USUAL_FILES])
    # Starting from what the folder holds, an edited list cannot reach outside it.
    listed = {RECORD, *record["files"]}
    if record.get("card_sha256") != _card_digest(folder):  # its owner has made it their own
        listed.discard(CARD)
    return [
        path
        for path in matching_files(folder, ["*", "*/*"])
        if path.relative_to(folder).as_posix() in listed
    ]


PRUNED_FOLDER = FolderFormat(RECORD, _own_files)


def folder_of_count(series: PathLike, count: int) -> Path:
    """Return the folder in which a run of several counts saves one model."""
    return Path(series, f"without-{count}")


def write_record(folder: Path, record: JsonObject) -> None:
    """Add pruning.json to a folder that holds nothing but the new checkpoint."""
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    write_json(
        folder / RECORD, {**record, "files": sorted(files), "card_sha256": _card_digest(folder)}
    )


def has_foreign_card(folder: Path) -> bool:
    """Tell whether the folder has a README that we did not write, or that has been edited."""
    return (folder / CARD).exists() and folder / CARD not in _own_files(folder)
