"""Store a pruning's measurements and training state, so that an interrupted run can resume."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

import torch

from structlens_fast import distributed
from structlens_fast._types import JsonObject, PathLike
from structlens_fast.storage.resume import ResumeFile
from structlens_fast.storage.staging import PARTIAL_SUFFIX

T = TypeVar("T")
#: A folder that holds only `.partial` files counts as empty.
MEASUREMENTS = f"search{PARTIAL_SUFFIX}"
TRAINING_STATE = f"healing{PARTIAL_SUFFIX}"
_HEALING = "healing without "


class Journal:
    """A cache of results, which a journal from `open` stores. Every rank gets those of rank 0."""

    def __init__(self) -> None:
        self._files: dict[str, ResumeFile] = {}
        self._entries: JsonObject = {}
        self._training: JsonObject = {}

    @classmethod
    def open(cls, folder: PathLike | None, settings: JsonObject, model: torch.nn.Module) -> Journal:
        """Begin a run with these `settings` on the dense `model`, or resume it."""
        journal = cls()
        if folder is not None and distributed.is_leader():
            for name in (MEASUREMENTS, TRAINING_STATE):
                journal._files[name] = ResumeFile(Path(folder, name), settings)

        def load() -> list[JsonObject]:
            return [file.load(model) for file in journal._files.values()] or [{}, {}]

        journal._entries, journal._training = distributed.broadcast(distributed.in_turn(load))
        return journal

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def recall(self, key: str, compute: Callable[[], T]) -> T:
        """Return the stored value for `key`, or compute and store it. It must fit in JSON."""
        if key not in self._entries:
            self._entries[key] = json.loads(json.dumps(distributed.broadcast(compute())))
            if self._files:
                self._files[MEASUREMENTS].save(self._entries)
        return self._entries[key]

    def save_training(self, removed: Collection[int], state: JsonObject) -> None:
        """Store a training state, which may hold tensors, in place of any earlier one."""
        if self._files:
            self._files[TRAINING_STATE].save({f"{_HEALING}{sorted(removed)}": state})

    def take_training(self, removed: Collection[int]) -> JsonObject:
        """Hand over the state that an interrupted run saved for these blocks, or return {}."""
        return self._training.pop(f"{_HEALING}{sorted(removed)}", {})

    def blocks_in_healing(self) -> list[int]:
        """Return the removed blocks of the model that an interrupted run was healing, if any."""
        return [x for name in self._training for x in json.loads(name.removeprefix(_HEALING))]

    def delete(self) -> None:
        for file in self._files.values():
            file.delete()
