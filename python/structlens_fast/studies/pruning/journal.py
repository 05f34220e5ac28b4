"""Keeps a run's measurements and its training state, so that it can go on after a kill."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.models.types import Kwargs
from structlens_fast.runs import ranks
from structlens_fast.storage.files import read_marker, staged_file, write_json
from structlens_fast.storage.pruned_folder import JOURNAL, TRAINING_STATE

T = TypeVar("T")

FORMAT_VERSION = 1


class Journal:
    """Without a `folder`, it lasts for one run. Every rank gets the leader's entries."""

    def __init__(self, folder: PathLike | None = None, settings: JsonObject | None = None) -> None:
        self._folder = Path(folder) if folder is not None and ranks.is_leader() else None
        self._head = json.loads(json.dumps({"format_version": FORMAT_VERSION, **(settings or {})}))
        self._entries = ranks.leaders(ranks.in_turn(self._stored_entries))

    def _stored_entries(self) -> JsonObject:
        if self._folder is None or not (self._folder / JOURNAL).exists():
            return {}
        stored = read_marker(self._folder / JOURNAL)
        for name, value in self._head.items():
            if stored.get(name) != value:
                raise FileExistsError(
                    f"{self._folder} holds an unfinished pruning with another {name}; choose a new "
                    f"folder, or delete {self._folder / JOURNAL}"
                )
        return stored.get("entries", {})

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def recall(self, key: str, compute: Callable[[], T]) -> T:
        """What `compute` gives, or gave. JSON must be able to hold that."""
        if key not in self._entries:
            self._entries[key] = ranks.leaders(compute())
            if self._folder is not None:
                self._folder.mkdir(parents=True, exist_ok=True)
                with staged_file(self._folder / JOURNAL) as staging:
                    write_json(staging, {**self._head, "entries": self._entries})
        return self._entries[key]

    def save_state(self, name: str, state: Kwargs) -> None:
        """Replaces the one state that is kept, which may hold tensors."""
        if self._folder is not None:
            self._folder.mkdir(parents=True, exist_ok=True)
            with staged_file(self._folder / TRAINING_STATE) as staging, staging.open("wb") as file:
                torch.save({"head": self._head, "name": name, "state": state}, file)

    def load_state(self, name: str) -> Kwargs:
        """Empty, unless this run saved a state of this name."""
        return ranks.leaders(ranks.in_turn(lambda: self._stored_state(name)))

    def _stored_state(self, name: str) -> Kwargs:
        if self._folder is None or not (self._folder / TRAINING_STATE).exists():
            return {}
        path = self._folder / TRAINING_STATE
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
            is_ours = stored["head"] == self._head and stored["name"] == name
        except Exception as error:  # torch and zipfile raise several types
            raise ValueError(f"{path} is damaged; delete it to heal from the start") from error
        return stored["state"] if is_ours else {}

    def delete(self) -> None:
        if self._folder is not None:
            for name in (TRAINING_STATE, JOURNAL):
                (self._folder / name).unlink(missing_ok=True)
