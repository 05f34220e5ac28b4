"""Saves a model from memory, for when there are no files to edit."""

from __future__ import annotations

import copy
from pathlib import Path

import torch
from transformers import GenerationConfig

from structlens_fast.models.edits import Edits
from structlens_fast.models.types import Model


def save_from_memory(model: Model, dtype: torch.dtype, folder: Path) -> None:
    """Save the model in `dtype`, without converting the model in memory."""
    is_quantised = getattr(model, "is_quantized", False)
    converts = dtype != model.dtype and not is_quantised
    weights = _converted_weights(model, dtype) if converts else None
    with Edits() as edits:
        # save_pretrained refuses odd generation settings, so they are written afterwards.
        edits.set(model, "generation_config", GenerationConfig())
        # transformers cannot reverse the conversion by which it loaded quantised weights.
        model.save_pretrained(folder, state_dict=weights, save_original_format=not is_quantised)
    if converts:
        _save_config(model, dtype, folder)


def _converted_weights(model: Model, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    weights = model.state_dict(keep_vars=True)
    converted: dict[int, torch.Tensor] = {}  # tied weights must stay one tensor
    for name, weight in weights.items():
        if weight.dtype == model.dtype:
            weights[name] = converted.setdefault(id(weight), weight.detach().to(dtype))
    return weights


def _save_config(model: Model, dtype: torch.dtype, folder: Path) -> None:
    config = copy.deepcopy(model.config)
    config.dtype = dtype
    for name in config.sub_configs:
        part = getattr(config, name)
        if part is not None:
            part.dtype = dtype
    config.save_pretrained(folder)
