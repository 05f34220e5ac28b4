"""What every run that can resume shares: the check of its settings, and its checkpoint files."""

from __future__ import annotations

import json
import math
from pathlib import Path

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.feedback import notice
from structlens_fast.runs.atomic_write import staged_file

#: The setting that holds what `models.identity.identify` returns.
IDENTITY = "identity"
SAME_MODEL = (
    "the same model, with the same weights and outputs. PEFT changes a base model in place, so "
    "load the base again to compare it with its adapter"
)


def first_difference(stored: JsonObject, wanted: JsonObject) -> str | None:
    """Describe the first setting in which two runs differ, or return None if they are one run."""
    stored, wanted = json.loads(json.dumps([stored, wanted]))  # which turns tuples into lists
    for key in {**wanted, **stored}:
        there = stored.get(key)
        now = wanted.get(key)
        if key == IDENTITY:
            found = model_difference(there or {}, now or {})
        elif isinstance(there, dict) and isinstance(now, dict):
            found = first_difference(there, now)
        else:
            found = None if there == now else f"{key}: {there} there, {now} now"
        if found:
            return found
    return None


def model_difference(stored: JsonObject, wanted: JsonObject) -> str | None:
    """Compare the identities of two models.

    An entry that only one has is passed over, since versions of transformers differ in those.
    """
    for key in [key for key in wanted if key in stored]:
        there = stored[key]
        now = wanted[key]
        if key == "behaviour":
            found = None if _same_outputs(there, now) else "the model's outputs, as by a hook"
        elif isinstance(there, dict) and isinstance(now, dict):
            found = model_difference(there, now)
        else:
            found = None if there == now else f"the model's {key}: {there} there, {now} now"
        if found:
            return found
    return None


def _same_outputs(stored: JsonObject, wanted: JsonObject) -> bool:
    """Tell whether two samples of outputs differ by no more than another machine's rounding."""
    if len(stored["outputs"]) != len(wanted["outputs"]):
        return False
    tolerance = max(stored["tolerance"], wanted["tolerance"]) * math.hypot(*stored["outputs"])
    return math.dist(stored["outputs"], wanted["outputs"]) <= tolerance


def check_same_run(folder: PathLike, stored: JsonObject, wanted: JsonObject) -> None:
    """Refuse to resume in `folder` unless its `stored` settings are the `wanted` ones."""
    difference = first_difference(stored, wanted)
    if difference:
        raise FileExistsError(
            f"{folder} holds a run with other settings ({difference}); choose a new folder"
        )
    if IDENTITY in wanted and IDENTITY not in stored:
        notice(
            f"{folder} was begun by an earlier version, which recorded only a sample of the "
            "weights; if you have changed the model since, choose a new folder"
        )


def save_training_state(path: Path, state: JsonObject) -> None:
    """Write a dict of tensors and plain values, whole or not at all."""
    import torch

    path.parent.mkdir(parents=True, exist_ok=True)
    with staged_file(path) as staging, staging.open("wb") as file:
        torch.save(state, file)


def load_training_state(
    path: Path, keys: tuple[str, ...], absent: JsonObject | None = None
) -> JsonObject:
    """Read onto the CPU what `save_training_state` wrote, which must have these `keys`.

    `absent` has the values of those that earlier releases did not write.
    """
    import torch

    try:
        state = (absent or {}) | torch.load(path, map_location="cpu", weights_only=True)
        return {key: state[key] for key in keys}
    except Exception as error:  # torch and zipfile raise several types
        raise ValueError(
            f"{path} is damaged, or is not a checkpoint of ours; move it to train from the start"
        ) from error
