"""Writes that either happen whole or leave nothing behind."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = "str | os.PathLike[str]"


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` if the block succeeds."""
    staging = _beside(path)
    try:
        yield staging
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


def is_free(path: Path) -> bool:
    """Absent, or a folder with nothing but what a killed write left behind."""
    return not path.exists() or (
        path.is_dir() and all(p.suffix == ".partial" for p in path.iterdir())
    )


def check_target(folder: PathLike, marker: str, overwrite: bool) -> None:
    """Refuses a folder in use. Even `overwrite` replaces only one that holds the file `marker`."""
    path = Path(folder)
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise PermissionError(f"cannot write {path}: {nearest} is not a writable folder")
    if is_free(path):
        return
    if not (path / marker).is_file():
        raise FileExistsError(f"{path} already holds other files; choose a new folder")
    if not overwrite:
        raise FileExistsError(f"{path} already exists; choose a new folder, or ask to overwrite")


@contextmanager
def staged_folder(folder: PathLike, marker: str, overwrite: bool) -> Iterator[Path]:
    """Yields an empty folder that becomes `folder` if the block succeeds."""
    check_target(folder, marker, overwrite)
    path = Path(folder).resolve()
    # An empty folder may be a mount point or someone's working directory, so it is filled in place.
    in_place = path.exists() and is_free(path)
    staging, old = _beside(path / "new" if in_place else path), _beside(path)
    staging.mkdir(parents=True)
    try:
        yield staging
        check_target(folder, marker, overwrite)
        if in_place:
            for item in sorted(staging.iterdir(), key=lambda item: item.name == marker):
                item.rename(path / item.name)
            return
        if path.exists():
            path.rename(old)
        staging.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (staging, old):
            shutil.rmtree(leftover, ignore_errors=True)
