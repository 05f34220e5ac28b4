"""Verify that a checkpoint which has just been written gives back the model in memory."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import cast

import torch

from structlens_fast._types import JsonObject
from structlens_fast.feedback import notice, one_line
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loaded
from structlens_fast.models.quiet import quietly
from structlens_fast.models.self_checks import (
    LEAST_DIFFERENCE_TO_REFUSE,
    difference,
    rounding,
    trial_output,
)
from structlens_fast.models.types import Model

# Rounding the weights to half precision moves the logits by up to this share of their size.
_ROUNDING_OF_WEIGHTS = 6e-2


def _reloaded(model: Model, folder: Path, dtype: torch.dtype) -> Model:
    # On a CPU, weights in their stored dtype are mapped from the file, and take no more memory.
    device = model.device if getattr(model, "is_quantized", False) else "cpu"
    with quietly(), torch.random.fork_rng(devices=[]):
        load = cast("Callable[..., tuple[Model, JsonObject]]", type(model).from_pretrained)
        reloaded, report = load(folder, dtype=dtype, device_map=device, output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError(f"it lacks the weight {min(report['missing_keys'])}")
    return reloaded


def _agrees(loaded: Loaded, folder: Path, dtype: torch.dtype) -> bool:
    model = loaded.model
    reloaded = _reloaded(model, folder, dtype)
    tolerance = max(rounding(model), rounding(reloaded), LEAST_DIFFERENCE_TO_REFUSE)
    if loaded.stored_dtype != model.dtype:
        tolerance = _ROUNDING_OF_WEIGHTS
    with evaluating(model), evaluating(reloaded):
        return difference(trial_output(reloaded), trial_output(model)) <= tolerance


def check_reloads(loaded: Loaded, folder: Path) -> None:
    """Load the checkpoint in `folder`, and compare its logits with those of the model."""
    dtypes = dict.fromkeys([loaded.stored_dtype, loaded.model.dtype])
    try:
        if any(_agrees(loaded, folder, dtype) for dtype in dtypes):
            return
        cause = "gives other logits than the pruned model in memory"
    except (MemoryError, torch.OutOfMemoryError):
        notice("there is no memory to load the checkpoint again, so it has not been verified")
        return
    except Exception as error:  # loading may fail in any way
        cause = f"does not load again ({one_line(error)})"
    if loaded.origin is not None:
        raise ValueError(f"the checkpoint {cause}, so it was not saved")
    # The caller's own model may carry hooks or parts that no checkpoint can hold.
    notice(f"the checkpoint {cause}; check for hooks or changes of your own before you use it")
