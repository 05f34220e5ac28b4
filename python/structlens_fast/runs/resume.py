"""What every run that can resume shares: the check of its settings, and its checkpoint files."""

from __future__ import annotations

import json
from pathlib import Path

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.runs.atomic_write import staged_file


def check_same_run(folder: PathLike, stored: JsonObject, wanted: JsonObject) -> None:
    """Refuse to resume in `folder` unless its `stored` settings are the `wanted` ones."""
    wanted = json.loads(json.dumps(wanted))  # tuples come back from a file as lists
    for key in {**wanted, **stored}:
        if wanted.get(key) != stored.get(key):
            raise FileExistsError(
                f"{folder} holds a run with other settings ({key}: {stored.get(key)} there, "
                f"{wanted.get(key)} now); choose a new folder"
            )


def save_training_state(path: Path, state: JsonObject) -> None:
    """Write a dict of tensors and plain values, whole or not at all."""
    import torch

    path.parent.mkdir(parents=True, exist_ok=True)
    with staged_file(path) as staging, staging.open("wb") as file:
        torch.save(state, file)


def load_training_state(path: Path, keys: tuple[str, ...], device: str = "cpu") -> JsonObject:
    """Read what `save_training_state` wrote, which must have these `keys`."""
    import torch

    try:
        state = torch.load(path, map_location=device, weights_only=True)
        return {key: state[key] for key in keys}
    except Exception as error:  # torch and zipfile raise several types
        raise ValueError(
            f"{path} is damaged, or is not a checkpoint of ours; move it to train from the start"
        ) from error
