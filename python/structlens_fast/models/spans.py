"""Runs some of a model's blocks, from a state that was kept earlier.

The model's own forward pass still runs, so masks and positions are its own; the other blocks are
just made to return at once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch.utils.hooks import RemovableHandle

from structlens_fast.models.anatomy import (
    blocks_of,
    has_streams,
    input_state,
    shared_key_producers,
    state_of,
    with_state,
)
from structlens_fast.models.capture import run_stack
from structlens_fast.models.edits import Edits
from structlens_fast.models.types import Args, BlockOutput, Ids, Kwargs, Model


class _Reached(Exception):
    """Ends a forward pass early, with a state."""

    def __init__(self, state: torch.Tensor) -> None:
        self.state = state


def _stop_before(module: torch.nn.Module, args: Args, kwargs: Kwargs) -> None:
    raise _Reached(input_state(args, kwargs))


def _stop_after(module: torch.nn.Module, args: Args, output: BlockOutput) -> None:
    raise _Reached(state_of(output))


def _pass_input_on(
    block: torch.nn.Module, args: Args, kwargs: Kwargs, output: BlockOutput
) -> BlockOutput:
    return with_state(output, input_state(args, kwargs))


def output_forms(model: Model) -> list[BlockOutput]:
    """What each block returns for one token, as a pattern for standing in for it."""
    forms: list[BlockOutput] = []
    with ExitStack() as hooks, torch.no_grad():
        for block in blocks_of(model):
            hooks.enter_context(block.register_forward_hook(lambda _, __, out: forms.append(out)))
        run_stack(model, [[0]])
    return forms


class Spans:
    """A model whose blocks can be run, or left out, one by one.

    Attributes
    ----------
    must_run : set of int
        Blocks that hand keys to later ones, and so run even when their output is not wanted.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.blocks = blocks_of(model)
        self.depth = len(self.blocks)
        self.must_run = shared_key_producers(model)
        self._forms = output_forms(model)
        self.has_streams = has_streams(state_of(self._forms[0]))

    @contextmanager
    def overwritten(self, blocks: Iterable[int]) -> Iterator[None]:
        """These blocks run, and so fill their caches, but pass their input on unchanged."""
        with ExitStack() as hooks:
            for index in blocks:
                hook = self.blocks[index].register_forward_hook(_pass_input_on, with_kwargs=True)
                hooks.enter_context(hook)
            yield

    @contextmanager
    def resumed(
        self, start: int = 0, state: torch.Tensor | None = None, skip: Collection[int] = ()
    ) -> Iterator[None]:
        """Block `start` gets `state`. Those before it, and those in `skip`, are not computed."""
        if self.must_run:
            start = 0

        def bypass(index: int, *args: object, **kwargs: object) -> BlockOutput:
            passed = input_state(args, kwargs)
            if state is not None and index == start - 1:
                passed = state.to(passed.device)
            return with_state(self._forms[index], passed)

        with Edits() as edits, self.overwritten(self.must_run.intersection(skip)):
            for index in {*range(start), *skip} - self.must_run:
                edits.set(self.blocks[index], "forward", partial(bypass, index))
            yield

    def embed(self, ids: Ids) -> torch.Tensor:
        """Layer 0, as [1, tokens, width]."""
        stop = self.blocks[0].register_forward_pre_hook(_stop_before, with_kwargs=True)
        return self._run_until(stop, ids, 0, None)

    def advance(self, ids: Ids, state: torch.Tensor, start: int, stop: int) -> torch.Tensor:
        """Layer `stop`, from the `state` of layer `start`."""
        if stop == start:
            return state
        return self.advance_to(self.blocks[stop - 1], ids, state, start)

    def advance_to(
        self, module: torch.nn.Module, ids: Ids, state: torch.Tensor, start: int
    ) -> torch.Tensor:
        """The output of `module`, from the `state` of layer `start`."""
        return self._run_until(module.register_forward_hook(_stop_after), ids, start, state)

    def all_layers(self, ids: Ids) -> list[torch.Tensor]:
        layers = [self.embed(ids)]
        for block in range(self.depth):
            layers.append(self.advance(ids, layers[-1], block, block + 1))
        return layers

    def _run_until(
        self, stop: RemovableHandle, ids: Ids, start: int, state: torch.Tensor | None
    ) -> torch.Tensor:
        try:
            with stop, self.resumed(start, state):
                run_stack(self.model, [ids])
        except _Reached as reached:
            return reached.state
        raise ValueError(f"{type(self.model).__name__} did not run all of its blocks")
