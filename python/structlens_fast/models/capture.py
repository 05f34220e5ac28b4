"""Hands over each layer of states as the model produces it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from structlens_fast.models.anatomy import blocks_of, input_state, state_of, text_config, text_stack
from structlens_fast.models.tokens import padded

#: Called with a layer's number and its states [batch, tokens, width].
OnLayer = Callable[[int, torch.Tensor], None]


@contextmanager
def watching(model: Any, on_layer: OnLayer, *, all_streams: bool = False) -> Iterator[None]:
    """Reports layer 0, the input of block 0, and then each block's raw output.

    Of Gemma 3n's four streams it reports the active one, or with `all_streams` all side by side.
    """
    thread = threading.get_ident()
    stream = getattr(text_config(model), "altup_active_idx", 0)

    def report(layer: int, states: torch.Tensor) -> None:
        if threading.get_ident() != thread:  # other threads may be using the model too
            return
        if states.ndim == 4:
            states = torch.cat(list(states), dim=-1) if all_streams else states[stream]
        on_layer(layer, states)

    def before(block: Any, args: Any, kwargs: Any) -> None:
        report(0, input_state(args, kwargs))

    def after(layer: int, block: Any, args: Any, output: Any) -> None:
        report(layer, state_of(output))

    blocks = blocks_of(model)
    with ExitStack() as hooks:
        hooks.enter_context(blocks[0].register_forward_pre_hook(before, with_kwargs=True))
        for index, block in enumerate(blocks):
            hooks.enter_context(block.register_forward_hook(partial(after, index + 1)))
        yield


def run_stack(model: Any, batch: Sequence[Sequence[int]]) -> torch.Tensor:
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
    model: Any, batch: Sequence[Sequence[int]], on_layer: OnLayer, *, final_norm: bool = False
) -> None:
    """Runs a batch, padded on the right. With `final_norm`, the last layer comes normalised."""
    last = len(blocks_of(model))

    def raw(layer: int, states: torch.Tensor) -> None:
        if layer < last or not final_norm:
            on_layer(layer, states)

    with watching(model, raw):
        final = run_stack(model, batch)
    if final_norm:
        if final.shape[-1] != text_config(model).hidden_size:
            raise ValueError("final_norm does not apply: this model's last layer changes width")
        on_layer(last, final)
