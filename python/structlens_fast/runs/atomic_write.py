"""Write files and folders completely or not at all, and replace only files that we wrote."""

from __future__ import annotations

import filecmp
import glob
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from structlens_fast._types import JsonObject, PathLike

PARTIAL_SUFFIX = ".partial"
_TOKEN_LENGTH = 8


@dataclass(frozen=True)
class FolderFormat:
    """How to tell the files that we wrote in a folder from those that its owner added.

    Attributes
    ----------
    marker : str
        The file that says that the folder is complete. It is written last and removed first.
    own_files : callable
        Lists our files in a folder; none if the folder is not of this format.
    """

    marker: str
    own_files: Callable[[Path], list[Path]]


def write_json(path: Path, content: JsonObject) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")


def read_marker(path: Path) -> JsonObject:
    """Read the JSON object in a file. Return an empty one if it is missing or invalid."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def matching_files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]


def _clear_leftovers(path: Path) -> None:
    """Remove the temporary files that an interrupted write of `path` left beside it."""
    token = "[0-9a-f]" * _TOKEN_LENGTH
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.{token}{PARTIAL_SUFFIX}"):
        if leftover.is_dir():
            shutil.rmtree(leftover, ignore_errors=True)
        else:
            leftover.unlink(missing_ok=True)


def _partial_beside(path: Path) -> Path:
    _clear_leftovers(path)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:_TOKEN_LENGTH]}{PARTIAL_SUFFIX}")


def _error_number(error: BaseException | None) -> int | None:
    """Find the system's error number, also inside the errors of torch and of Rust libraries."""
    if error is None or isinstance(error, OSError):
        return getattr(error, "errno", None)
    quoted = re.search(r"\(os error (\d+)\)", str(error))
    return int(quoted[1]) if quoted else _error_number(error.__context__)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Report a failed write, such as on a full disk, in one line that names `path`."""
    try:
        yield
    except Exception as error:
        number = _error_number(error)
        if number is None:
            raise
        raise OSError(number, f"cannot write {path}: {os.strerror(number)}") from error


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` if the `with` block succeeds."""
    staging = _partial_beside(path)
    try:
        with _writing(path):
            yield staging
            staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


def is_free(path: Path) -> bool:
    """Tell whether `path` is absent, or a folder with only `.partial` files."""
    if not path.exists():
        return True
    return path.is_dir() and all(item.suffix == PARTIAL_SUFFIX for item in path.iterdir())


def check_writable(path: Path) -> None:
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise PermissionError(f"cannot write {path}: {nearest} is not a writable folder")


def check_target(folder: PathLike, format: FolderFormat, overwrite: bool) -> None:
    """Refuse a folder that is in use. `overwrite` accepts only one that we wrote in `format`."""
    path = Path(folder)
    check_writable(path)
    if is_free(path):
        return
    if not format.own_files(path):
        raise FileExistsError(f"{path} already holds other files; choose a new folder")
    if not overwrite:
        raise FileExistsError(f"{path} already exists; choose a new folder, or ask to overwrite")


def refuse_foreign(path: Path, own_files: Collection[Path]) -> None:
    if os.path.lexists(path) and path not in own_files:
        raise FileExistsError(
            f"{path} is in the way, and structlens-fast did not write it; move it, or choose a "
            "new folder"
        )


@contextmanager
def staged_folder(folder: PathLike, format: FolderFormat) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files replace our files in `folder`."""
    target = Path(folder).resolve()
    # A folder that exists may be a mount point or someone's working directory, so it stays.
    _clear_leftovers(target)
    staging = _partial_beside(target / "new" if target.exists() else target)
    try:
        with _writing(Path(folder)):
            staging.mkdir(parents=True)
            yield staging
            if target.exists():
                _exchange_files(staging, target, format)
            else:
                staging.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _exchange_files(staging: Path, target: Path, format: FolderFormat) -> None:
    marker = target / format.marker
    old_files = set(format.own_files(target))
    arrivals = []
    for source in staging.rglob("*"):
        destination = target / source.relative_to(staging)
        if source.is_dir():
            continue
        if destination not in old_files and _is_copy(destination, source):
            continue
        refuse_foreign(destination, old_files)
        arrivals.append((source, destination))
    arrivals.sort(key=lambda move: move[1] == marker)

    retired = _partial_beside(target / "old")
    departures = [(path, retired / path.relative_to(target)) for path in old_files]
    departures.sort(key=lambda move: move[0] != marker)
    _move_all([*departures, *arrivals])
    shutil.rmtree(retired, ignore_errors=True)
    _remove_emptied_folders(target, old_files)


def _is_copy(path: Path, original: Path) -> bool:
    return path.is_file() and filecmp.cmp(path, original, shallow=False)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make all the moves, or undo them if one fails."""
    done = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.rename(destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.rename(source)
        raise


def _remove_emptied_folders(root: Path, removed_files: Iterable[Path]) -> None:
    folders = {folder for path in removed_files for folder in path.parents}
    for folder in sorted(folders, reverse=True):  # children before their parents
        if root in folder.parents and not folder.is_symlink() and not any(folder.iterdir()):
            folder.rmdir()
