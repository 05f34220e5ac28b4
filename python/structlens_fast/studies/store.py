"""A results folder: manifest.json, and one .npz record for each finished sample. No pickle."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from structlens_fast.about import __version__
from structlens_fast.studies.files import PathLike, is_free, staged_file, staged_folder

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

Record: TypeAlias = dict[str, NDArray[Any]]


def pack_json(value: Any) -> NDArray[np.uint8]:
    """JSON as an array for a record. NumPy's own strings would lose trailing NULs."""
    return np.frombuffer(json.dumps(value).encode(), dtype=np.uint8)


def unpack_json(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())


@dataclass(frozen=True)
class Store:
    path: Path
    kind: str
    settings: dict[str, Any]
    count: int

    @classmethod
    def open(cls, folder: PathLike) -> Store:
        path = Path(folder)
        if not (path / MANIFEST).is_file():
            raise FileNotFoundError(f"{path} is not a results folder: it has no {MANIFEST}")
        try:
            manifest = json.loads((path / MANIFEST).read_bytes())
            version = int(manifest["format_version"])
            if version <= FORMAT_VERSION:
                kind, count = str(manifest["kind"]), int(manifest["samples"])
                return cls(path, kind, dict(manifest["settings"]), count)
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise ValueError(f"{path / MANIFEST} is damaged: {error!r}") from error
        raise ValueError(f"{path} has format version {version}; upgrade structlens-fast to read it")

    @classmethod
    def resume(cls, folder: PathLike, kind: str, settings: dict[str, Any], count: int) -> Store:
        """Starts a run in a new folder, or continues the same run in an existing one."""
        if is_free(Path(folder)) or not Path(folder, MANIFEST).is_file():
            save_records(folder, kind, settings, [], count=count)
        store = cls.open(folder)
        theirs = {"kind": store.kind, "samples": store.count, **store.settings}
        ours = json.loads(json.dumps({"kind": kind, "samples": count, **settings}))
        for key in ours:
            if ours[key] != theirs.get(key):
                raise FileExistsError(
                    f"{folder} holds a run with other settings ({key}: {theirs.get(key)} there, "
                    f"{ours[key]} now); choose a new folder"
                )
        return store

    def _file(self, index: int) -> Path:
        return self.path / "samples" / f"{index:06d}.npz"

    def has(self, index: int) -> bool:
        return self._file(index).exists()

    def write(self, index: int, record: Record) -> None:
        self._file(index).parent.mkdir(exist_ok=True)
        with staged_file(self._file(index)) as staging, staging.open("wb") as file:
            np.savez_compressed(file, **record)  # type: ignore[arg-type]

    def read(self, index: int) -> Record:
        try:
            with self._file(index).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return dict(arrays)
        except Exception as error:  # zipfile, zlib and NumPy each raise several types
            raise ValueError(
                f"{self._file(index)} is damaged ({error}); delete it and repeat the run"
            ) from error

    def read_all(self) -> list[Record]:
        if self.count < 1:
            raise ValueError(f"{self.path / MANIFEST} is damaged: it lists no samples")
        if not all(map(self.has, range(self.count))):
            done = len(list(self.path.glob("samples/*.npz")))
            raise ValueError(
                f"{self.path} is incomplete: it has {done} of {self.count} samples; "
                "repeat the run with this folder to finish it"
            )
        return [self.read(index) for index in range(self.count)]


def save_records(
    folder: PathLike,
    kind: str,
    settings: dict[str, Any],
    records: Sequence[Record],
    *,
    count: int | None = None,
    overwrite: bool = False,
) -> None:
    count = len(records) if count is None else count
    if overwrite and Path(folder, MANIFEST).is_file():
        Store.open(folder)  # other programs write a manifest.json too
    manifest = {
        "format_version": FORMAT_VERSION,
        "written_by": f"structlens-fast {__version__}",
        "kind": kind,
        "samples": count,
        "settings": settings,
    }
    with staged_folder(folder, MANIFEST, overwrite) as staging:
        (staging / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        for index, record in enumerate(records):
            Store(staging, kind, settings, count).write(index, record)
