"""Keeps a search's measurements, so that a run that was killed can replay them."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.storage.files import read_marker, staged_file, write_json
from structlens_fast.storage.pruned_folder import JOURNAL

T = TypeVar("T")

FORMAT_VERSION = 1


class Journal:
    """Without a `folder`, it lasts for one run."""

    def __init__(self, folder: PathLike | None = None, settings: JsonObject | None = None) -> None:
        self._path = None if folder is None else Path(folder, JOURNAL)
        self._head = json.loads(json.dumps({"format_version": FORMAT_VERSION, **(settings or {})}))
        self._entries: JsonObject = {}
        if self._path is None or not self._path.exists():
            return
        stored = read_marker(self._path)
        for name, value in self._head.items():
            if stored.get(name) != value:
                raise FileExistsError(
                    f"{folder} holds an unfinished pruning with another {name}; choose a new "
                    f"folder, or delete {self._path}"
                )
        self._entries = stored.get("entries", {})

    def recall(self, key: str, compute: Callable[[], T]) -> T:
        """What `compute` gives, or gave. JSON must be able to hold that."""
        if key not in self._entries:
            self._entries[key] = compute()
            if self._path is not None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with staged_file(self._path) as staging:
                    write_json(staging, {**self._head, "entries": self._entries})
        return self._entries[key]

    def delete(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
