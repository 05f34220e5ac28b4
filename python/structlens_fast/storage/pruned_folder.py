"""A pruned model's folder: a standard checkpoint, and pruning.json, which lists its files."""

from __future__ import annotations

from pathlib import Path

from structlens_fast._types import JsonObject
from structlens_fast.about import is_written_by_us
from structlens_fast.storage.files import FolderFormat, matching_files, read_marker, write_json

FORMAT_VERSION = 1
RECORD = "pruning.json"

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


def _own_files(folder: Path) -> list[Path]:
    record = read_marker(folder / RECORD)
    if not is_written_by_us(record):
        return []
    if "files" not in record:
        return matching_files(folder, [RECORD, *_USUAL_FILES])
    # Starting from what the folder holds, an edited list cannot reach outside it.
    listed = {RECORD, *record["files"]}
    return [
        path
        for path in matching_files(folder, ["*", "*/*"])
        if path.relative_to(folder).as_posix() in listed
    ]


PRUNED_FOLDER = FolderFormat(RECORD, _own_files)


def write_record(folder: Path, record: JsonObject) -> None:
    """Adds pruning.json to a folder that holds nothing but the new checkpoint."""
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    write_json(folder / RECORD, {**record, "files": sorted(files)})
