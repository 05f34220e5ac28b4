"""Save a pruned model by editing its original files, or else from memory."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from structlens_fast.feedback import notice
from structlens_fast.models.architecture import stated_depth
from structlens_fast.models.loading import Loaded
from structlens_fast.models.quiet import quietly
from structlens_fast.models.saving import side_files
from structlens_fast.models.saving.config import as_loaded, edited_config, set_dtype
from structlens_fast.models.saving.from_memory import save_from_memory
from structlens_fast.models.saving.original import CONFIG, Original, find_original
from structlens_fast.models.saving.weights import WeightFiles


class _CannotEdit(Exception):
    """Raised before anything is written."""


def save_checkpoint(loaded: Loaded, removed: Sequence[int], folder: Path) -> None:
    """Write a model that has lost the `removed` blocks into an empty folder."""
    original = find_original(loaded)
    if original is None:
        with quietly():
            save_from_memory(loaded.model, loaded.stored_dtype, folder)
    else:
        try:
            _edit_files(loaded, removed, original, folder)
        except _CannotEdit as cause:
            notice(
                f"the original files cannot be edited, because {cause}. The checkpoint is written "
                "anew: it holds only what transformers loaded, and may need this version of it"
            )
            with quietly():
                save_from_memory(loaded.model, loaded.stored_dtype, folder)
        side_files.copy_side_files(original, folder)
    with quietly():
        if len(loaded.tokenizer):  # a model of images or sound has an empty stand-in
            side_files.update_tokenizer(loaded.tokenizer, folder)
        if loaded.model.can_generate():
            side_files.update_generation_config(loaded.model, folder)


def _edit_files(loaded: Loaded, removed: Sequence[int], original: Original, folder: Path) -> None:
    model = loaded.model
    if getattr(model, "is_quantized", False) or "quantization_config" in original.config:
        raise _CannotEdit("the weights are quantised")
    is_as_loaded = loaded.origin == loaded.name
    if not is_as_loaded and any(weight.is_meta for weight in model.parameters()):
        raise _CannotEdit("offloaded weights may differ from them")
    config = edited_config(original.config, model.config)
    if config is None:
        raise _CannotEdit("their config cannot describe the model")
    dense = as_loaded(original.config, model.config)
    if stated_depth(model, dense) != stated_depth(model) + len(removed):
        raise _CannotEdit("they hold another number of blocks than the model had")
    weights = WeightFiles(original.folder, model, removed)
    if not weights.cover_the_model():
        raise _CannotEdit("they lack some of the model's weights")

    # A model that its owner loaded is saved in the dtype that they chose.
    recast = loaded.stored_dtype != (dense.dtype or torch.float32)
    if recast:
        set_dtype(config, loaded.stored_dtype)
    weights.write(folder, recast)
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
