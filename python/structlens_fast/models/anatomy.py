"""Finds a model's parts by their structure, with no table of architectures."""

from __future__ import annotations

from typing import Any

import torch


def text_config(model: Any) -> Any:
    config = model.config
    return config if config.is_encoder_decoder else config.get_text_config()


def text_stack(model: Any) -> Any:
    """The module that turns token ids into final states, without the head."""
    if model.config.is_encoder_decoder or model.can_generate():
        stack = model.get_decoder()
    else:
        stack = getattr(model.base_model, "language_model", model.base_model)
    return stack.base_model if stack is model else stack


def blocks_of(model: Any) -> torch.nn.ModuleList:
    """The shallowest list of modules under the text stack that is as long as the model is deep."""
    config, stack = text_config(model), text_stack(model)
    depth = getattr(config, "num_hidden_layers", None)
    if config.is_encoder_decoder:
        depth = getattr(config, "num_decoder_layers", getattr(config, "decoder_layers", depth))
    lists = [
        (name.count("."), -sum(weight.numel() for weight in module.parameters()), name)
        for name, module in stack.named_modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == depth
    ]
    if not lists:
        raise ValueError(f"cannot find a list of {depth} blocks in {type(model).__name__}")
    return stack.get_submodule(min(lists)[2])


def context_length(model: Any) -> int | None:
    """The most tokens that the model has positions for, if it says."""
    config = text_config(model)
    for name in ("max_position_embeddings", "max_seq_len", "n_positions"):
        if isinstance(limit := getattr(config, name, None), int) and limit > 0:
            # RoBERTa's positions start after its padding index.
            embeddings = getattr(text_stack(model), "embeddings", None)
            table = getattr(embeddings, "position_embeddings", None)
            padding = getattr(table, "padding_idx", None)
            return limit if padding is None else limit - padding - 1
    return None


def state_of(output: Any) -> torch.Tensor:
    """A block's output state. A few families wrap it in a tuple."""
    return output if isinstance(output, torch.Tensor) else output[0]


def with_state(output: Any, state: torch.Tensor) -> Any:
    """A block's output with its state replaced."""
    return state if isinstance(output, torch.Tensor) else (state, *output[1:])


def input_state(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    """The state among a block's arguments."""
    return args[0] if args else next(iter(kwargs.values()))


def refuse_encoder_decoder(model: Any, task: str) -> None:
    if model.config.is_encoder_decoder:
        raise ValueError(f"{task} does not take encoder-decoder models like {type(model).__name__}")


def shared_key_producers(model: Any) -> set[int]:
    """The blocks whose keys and values later blocks read, as in Gemma 3n and Gemma 4."""
    if not getattr(text_config(model), "num_kv_shared_layers", 0):
        return set()
    return {
        index
        for index, block in enumerate(blocks_of(model))
        if any(getattr(part, "store_full_length_kv", False) for part in block.modules())
    }
