"""Finds out how a model runs its blocks, by watching one small pass."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

from structlens_fast.models.architecture import (
    block_lists,
    state_of,
    stated_depth,
    text_config,
)
from structlens_fast.models.forward import run_model
from structlens_fast.models.hooks import on_input, on_output
from structlens_fast.models.self_checks import (
    TRIAL_ROWS,
    Unsupported,
    trial_rows,
    unsupported_on_error,
)
from structlens_fast.models.types import BlockOutput, Model

# RWKV halves the state between some blocks, so a handover is judged by direction alone.
_LEAST_HANDOVER_COSINE = 0.999


class BlockCall(NamedTuple):
    """One run of a block in the trial pass."""

    index: int  # type: ignore[assignment]  # in its list
    input: torch.Tensor
    output: torch.Tensor
    form: BlockOutput


@dataclass(frozen=True)
class BlockTrace:
    """The order in which a model runs its blocks, as seen in one trial pass.

    Attributes
    ----------
    calls : list of BlockCall
    places : list of int
        Each call's block number. Llama 3.2 Vision leaves out some blocks on text, and ALBERT runs
        one module as every block.
    """

    blocks: torch.nn.ModuleList
    depth: int
    calls: list[BlockCall]
    places: list[int]

    @property
    def shares_blocks(self) -> bool:
        return len(self.blocks) != self.depth

    def form_of(self, index: int) -> BlockOutput:
        """Return a sample of a block's output, so that a stand-in can return the same structure."""
        return next((call for call in self.calls if call.index == index), self.calls[0]).form


@contextmanager
def record_calls(blocks: torch.nn.ModuleList) -> Iterator[list[BlockCall]]:
    """Yield a list that receives each call of the blocks."""
    calls: list[BlockCall] = []
    inputs: list[torch.Tensor] = []

    def after(index: int, state: torch.Tensor, output: BlockOutput) -> None:
        calls.append(BlockCall(index, inputs.pop(), state_of(output).clone(), output))

    with ExitStack() as hooks:
        for block, index in {block: index for index, block in enumerate(blocks)}.items():
            hooks.enter_context(on_input(block, lambda state: inputs.append(state.clone())))
            hooks.enter_context(on_output(block, partial(after, index)))
        yield calls


def trace_blocks(model: Model) -> BlockTrace:
    """Find a model's blocks. Refuse it unless they pass on one residual stream, in order."""
    depth = stated_depth(model)
    with unsupported_on_error(model, "on a few tokens of text"):
        rows = trial_rows(model)
        for blocks in block_lists(model):
            with record_calls(blocks) as calls:
                run_model(model, rows)
            if len(blocks) == depth or len(calls) == depth:
                break
        else:
            raise Unsupported(model, f"it has no list of {depth} blocks")
    if not calls:
        raise Unsupported(model, "its blocks are not called as modules, so hooks do not see them")
    places = list(range(len(calls)))
    if len(blocks) == depth and len(set(blocks)) == depth:
        places = [call.index for call in calls]
    if places != sorted(set(places)) or places[-1] >= depth:
        raise Unsupported(model, "its blocks do not run once each, in order")
    tokens = 1 if model.config.is_encoder_decoder else len(rows[0])
    check_stream(model, calls, (len(rows), tokens))
    return BlockTrace(blocks, depth, calls, places)


def _pads_on_the_right(first_input: torch.Tensor, tokens: int) -> bool:
    """Tell whether the model adds positions after the text, as Longformer does to fill a window.

    Such positions are the same for both trial texts.
    """
    if first_input.ndim != 3 or len(first_input) != TRIAL_ROWS or first_input.shape[1] <= tokens:
        return False
    first, second = first_input
    return torch.equal(first[tokens:], second[tokens:]) and not torch.equal(first, second)


def check_stream(
    model: Model, calls: Sequence[BlockCall], batch_and_tokens: tuple[int, int]
) -> None:
    wanted = [*batch_and_tokens, calls[0].input.shape[-1]]
    if _pads_on_the_right(calls[0].input, batch_and_tokens[1]):
        wanted[1] = calls[0].input.shape[1]
    streams = getattr(text_config(model), "altup_num_inputs", None)
    if streams is not None:  # Gemma 3n, whose config names the stream that counts
        wanted.insert(0, streams)
    for call in calls:
        for states in (call.input, call.output):
            if list(states.shape) != wanted:
                raise Unsupported(
                    model,
                    f"its blocks work on states of shape {list(states.shape)}, where one state for "
                    f"each token, as [batch, tokens, width], would be {wanted}",
                )
    for earlier, later in itertools.pairwise(calls):
        handed = earlier.output.float().flatten().to(later.input.device)
        cosine = torch.cosine_similarity(handed, later.input.float().flatten(), dim=0)
        if cosine < _LEAST_HANDOVER_COSINE and handed.any():
            raise Unsupported(
                model, "one block's output is not the next one's input, so it has no single stream"
            )
