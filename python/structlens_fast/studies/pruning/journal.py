"""Store a pruning's measurements and training state, so that an interrupted run can resume."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.models.types import Kwargs
from structlens_fast.runs import distributed
from structlens_fast.runs.atomic_write import read_marker, staged_file, write_json
from structlens_fast.runs.resume import (
    check_same_run,
    first_difference,
    load_training_state,
    save_training_state,
)
from structlens_fast.studies.pruning.folder import JOURNAL, TRAINING_STATE

T = TypeVar("T")

FORMAT_VERSION = 2


class Journal:
    """A cache of results, stored in `folder` if there is one. Every rank gets those of rank 0."""

    def __init__(self, folder: PathLike | None = None, settings: JsonObject | None = None) -> None:
        self._folder = Path(folder) if folder is not None and distributed.is_leader() else None
        self._head = json.loads(json.dumps({"format_version": FORMAT_VERSION, **(settings or {})}))
        self._head, self._entries = distributed.broadcast(distributed.in_turn(self._stored))

    def _stored(self) -> tuple[JsonObject, JsonObject]:
        """Return the head and the entries. A journal keeps the version that it was begun with."""
        if self._folder is None or not (self._folder / JOURNAL).exists():
            return self._head, {}
        stored = read_marker(self._folder / JOURNAL)
        entries = stored.pop("entries", {})
        head = (
            {**self._head, "format_version": 1} if stored.get("format_version") == 1 else self._head
        )
        check_same_run(self._folder, stored, head)
        return head, entries

    @property
    def is_of_version_1(self) -> bool:
        """Whether the run began without pooling, and with a verdict that followed `samples`.

        It must end in the same way, since its stored training state rests on both.
        """
        return self._head["format_version"] == 1

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def recall(self, key: str, compute: Callable[[], T]) -> T:
        """Return the stored value for `key`, or compute and store it. It must fit in JSON."""
        if key not in self._entries:
            self._entries[key] = distributed.broadcast(compute())
            if self._folder is not None:
                self._folder.mkdir(parents=True, exist_ok=True)
                with staged_file(self._folder / JOURNAL) as staging:
                    write_json(staging, {**self._head, "entries": self._entries})
        return self._entries[key]

    def save_state(self, name: str, state: Kwargs) -> None:
        """Store a training state, which may hold tensors, in place of any earlier one."""
        if self._folder is not None:
            content = {"head": self._head, "name": name, "state": state}
            save_training_state(self._folder / TRAINING_STATE, content)

    def load_state(self, name: str) -> Kwargs:
        """Load the training state that this run saved under `name`, or return an empty dict."""
        return distributed.broadcast(distributed.in_turn(lambda: self._stored_state(name)))

    def _stored_state(self, name: str) -> Kwargs:
        if self._folder is None or not (self._folder / TRAINING_STATE).exists():
            return {}
        stored = load_training_state(self._folder / TRAINING_STATE, ("head", "name", "state"))
        is_ours = stored["name"] == name and not first_difference(stored["head"], self._head)
        return stored["state"] if is_ours else {}

    def delete(self) -> None:
        if self._folder is not None:
            for name in (TRAINING_STATE, JOURNAL):
                (self._folder / name).unlink(missing_ok=True)
