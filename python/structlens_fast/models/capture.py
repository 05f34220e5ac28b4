"""Runs a batch, and hands over each layer of states as the model produces it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from structlens_fast.models.anatomy import (
    blocks_of,
    has_streams,
    input_state,
    state_of,
    text_config,
    text_stack,
)
from structlens_fast.models.types import Args, BlockOutput, Kwargs, Model, Windows

#: Called with a layer's number and its states [batch, tokens, width].
OnLayer = Callable[[int, torch.Tensor], None]


def padded(model: Model, batch: Windows) -> dict[str, torch.Tensor]:
    """Ids and mask. Padding goes on the right, where it shifts no model's positions."""
    ids = torch.zeros(len(batch), max(len(sample) for sample in batch), dtype=torch.long)
    mask = torch.zeros_like(ids)
    for row, sample in enumerate(batch):
        ids[row, : len(sample)] = torch.as_tensor(sample)
        mask[row, : len(sample)] = 1
    vocabulary = getattr(model.get_input_embeddings(), "num_embeddings", None)
    if vocabulary is not None and ids.max() >= vocabulary:
        raise ValueError(
            f"the tokenizer gives id {int(ids.max())}, but the model has only "
            f"{vocabulary} tokens: they do not belong together"
        )
    device = "cpu" if model.device.type == "meta" else model.device
    return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}


@contextmanager
def watching(model: Model, on_layer: OnLayer, *, all_streams: bool = False) -> Iterator[None]:
    """Reports layer 0, the input of block 0, and then each block's raw output.

    Of Gemma 3n's four streams it reports the active one, or with `all_streams` all side by side.
    """
    thread = threading.get_ident()
    active_stream = getattr(text_config(model), "altup_active_idx", 0)

    def report(layer: int, states: torch.Tensor) -> None:
        if threading.get_ident() != thread:  # other threads may be using the model too
            return
        if has_streams(states):
            states = torch.cat(list(states), dim=-1) if all_streams else states[active_stream]
        on_layer(layer, states)

    def before(block: torch.nn.Module, args: Args, kwargs: Kwargs) -> None:
        report(0, input_state(args, kwargs))

    def after(layer: int, block: torch.nn.Module, args: Args, output: BlockOutput) -> None:
        report(layer, state_of(output))

    blocks = blocks_of(model)
    with ExitStack() as hooks:
        hooks.enter_context(blocks[0].register_forward_pre_hook(before, with_kwargs=True))
        for index, block in enumerate(blocks):
            hooks.enter_context(block.register_forward_hook(partial(after, index + 1)))
        yield


@contextmanager
def collecting(model: Model, *, all_streams: bool = False) -> Iterator[list[torch.Tensor]]:
    """Yields a list that gains a copy of each layer."""
    layers: list[torch.Tensor] = []
    with watching(model, lambda _, states: layers.append(states.clone()), all_streams=all_streams):
        yield layers


def run_stack(model: Model, batch: Windows) -> torch.Tensor:
    """The final, normalised states. The head is left out: logits are the largest tensor."""
    options = {"use_cache": False} if hasattr(text_config(model), "use_cache") else {}
    inputs = padded(model, batch)
    if model.config.is_encoder_decoder:  # the decoder's first position, after reading the batch
        start = model.generation_config.decoder_start_token_id
        inputs = {
            "input_ids": torch.full_like(inputs["input_ids"][:, :1], start),
            "encoder_hidden_states": model.get_encoder()(**inputs)[0],
            "encoder_attention_mask": inputs["attention_mask"],
        }
    return text_stack(model)(**inputs, **options)[0]


def stream_layers(
    model: Model, batch: Windows, on_layer: OnLayer, *, final_norm: bool = False
) -> None:
    """Runs a batch, padded on the right. With `final_norm`, the last layer comes normalised."""
    last = len(blocks_of(model))

    def on_raw_layer(layer: int, states: torch.Tensor) -> None:
        if layer < last or not final_norm:
            on_layer(layer, states)

    with watching(model, on_raw_layer):
        final = run_stack(model, batch)
    if final_norm:
        if final.shape[-1] != text_config(model).hidden_size:
            raise ValueError("final_norm does not apply: this model's last layer changes width")
        on_layer(last, final)
