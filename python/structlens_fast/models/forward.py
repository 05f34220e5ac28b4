"""Plain forward passes, with outputs in the form that we expect whatever the config asks for."""

from __future__ import annotations

import inspect

import numpy as np
import torch

from structlens_fast.models.architecture import text_config, text_stack
from structlens_fast.models.types import Kwargs, Model, Windows

_EXTRA_OUTPUTS = ("output_attentions", "output_hidden_states", "output_router_logits")


def padded(model: Model, batch: Windows) -> dict[str, torch.Tensor]:
    """Build the ids and the mask of a batch. Padding on the right shifts no model's positions."""
    ids = np.zeros((len(batch), max(len(sample) for sample in batch)), np.int64)
    mask = np.zeros_like(ids)
    for row, sample in enumerate(batch):
        ids[row, : len(sample)] = sample
        mask[row, : len(sample)] = 1
    vocabulary = getattr(model.get_input_embeddings(), "num_embeddings", None)
    if vocabulary is not None and ids.max() >= vocabulary:
        raise ValueError(
            f"the tokenizer gives id {int(ids.max())}, but the model has only "
            f"{vocabulary} tokens: they do not belong together"
        )
    device = "cpu" if model.device.type == "meta" else model.device
    return {
        "input_ids": torch.from_numpy(ids).to(device),
        "attention_mask": torch.from_numpy(mask).to(device),
    }


def accepts(model: Model, argument: str) -> bool:
    return argument in inspect.signature(type(model).forward).parameters


def plain_options(model: Model) -> Kwargs:
    """Return the arguments that turn off a cache, extra outputs and tuple outputs."""
    configs = (model.config, text_config(model))
    options: Kwargs = {
        name: False
        for name in _EXTRA_OUTPUTS
        if any(getattr(config, name, False) for config in configs)
    }
    if accepts(model, "use_cache") or hasattr(text_config(model), "use_cache"):
        options["use_cache"] = False
    if not model.config.return_dict:
        options["return_dict"] = True
    return options


def run_model(model: Model, batch: Windows, **options: object) -> torch.Tensor:
    """Run a batch, and return its logits, or the final states of a model without a head.

    An encoder-decoder gives those of its decoder's first position, after reading the batch.
    """
    inputs = padded(model, batch)
    if model.config.is_encoder_decoder:
        start = model.generation_config.decoder_start_token_id
        inputs["decoder_input_ids"] = torch.full_like(inputs["input_ids"][:, :1], start)
    output = model(**inputs, **plain_options(model), **options)
    return output["logits"] if "logits" in output else output[0]


def run_stack(model: Model, batch: Windows) -> torch.Tensor:
    """Run a batch without the head, and return the final, normalised states."""
    return text_stack(model)(**padded(model, batch), **plain_options(model))[0]
