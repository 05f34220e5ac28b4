"""A lens's folder: the two files of the tuned-lens package, and those of our training."""

from __future__ import annotations

from pathlib import Path

from structlens_fast.runs.atomic_write import (
    FolderFormat,
    check_target,
    matching_files,
    read_marker,
    refuse_foreign,
)

FORMAT_VERSION = 1
RECORD = "training.json"
CHECKPOINT = "checkpoint.pt"
_FINISHED_FILES = ("config.json", "params.pt", RECORD)


def _own_files(folder: Path) -> list[Path]:
    if "held_out_kl" not in read_marker(folder / RECORD):
        return []
    return matching_files(folder, _FINISHED_FILES)


LENS_FOLDER = FolderFormat(RECORD, _own_files)


def check_lens_target(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that training could not finish in. One with a checkpoint is resumed."""
    if not (folder / CHECKPOINT).exists():
        check_target(folder, LENS_FOLDER, overwrite)
    for name in _FINISHED_FILES:
        refuse_foreign(folder / name, _own_files(folder))
