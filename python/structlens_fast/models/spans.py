"""Runs some of a model's blocks, from a state that was kept earlier.

The model's own forward pass still runs, so masks and positions are its own; the other blocks are
just made to return at once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from structlens_fast.models.anatomy import (
    blocks_of,
    input_state,
    shared_key_producers,
    state_of,
    with_state,
)
from structlens_fast.models.capture import run_stack
from structlens_fast.models.edits import Edits


class _Reached(Exception):
    """Ends a forward pass early, with a state."""


def output_forms(model: Any) -> list[Any]:
    """What each block returns for one token, as a pattern for standing in for it."""
    forms: list[Any] = []
    with ExitStack() as hooks, torch.no_grad():
        for block in blocks_of(model):
            hooks.enter_context(block.register_forward_hook(lambda _, __, out: forms.append(out)))
        run_stack(model, [[0]])
    return forms


class Spans:
    def __init__(self, model: Any) -> None:
        self.model, self.blocks = model, blocks_of(model)
        # Blocks that hand keys to later ones must run even when their output is not wanted.
        self.must_run = shared_key_producers(model)
        self._forms = output_forms(model)
        first = state_of(self._forms[0])
        self.streams = len(first) if first.ndim == 4 else 1

    @contextmanager
    def overwritten(self, blocks: Iterable[int]) -> Iterator[None]:
        """These blocks run, and so fill their caches, but pass their input on unchanged."""

        def restore(block: Any, args: Any, kwargs: Any, output: Any) -> Any:
            return with_state(output, input_state(args, kwargs))

        with ExitStack() as hooks:
            for index in blocks:
                hooks.enter_context(
                    self.blocks[index].register_forward_hook(restore, with_kwargs=True)
                )
            yield

    @contextmanager
    def resumed(
        self, start: int = 0, state: torch.Tensor | None = None, skip: Collection[int] = ()
    ) -> Iterator[None]:
        """Block `start` gets `state`. Those before it, and those in `skip`, are not computed."""

        def bypass(index: int, *args: Any, **kwargs: Any) -> Any:
            given = input_state(args, kwargs)
            passed = state.to(given.device) if state is not None and index == start - 1 else given
            return with_state(self._forms[index], passed)

        if self.must_run:
            start = 0
        with Edits() as edits, self.overwritten(self.must_run.intersection(skip)):
            for index in {*range(start), *skip} - self.must_run:
                edits.set(self.blocks[index], "forward", partial(bypass, index))
            yield

    def advance(
        self,
        ids: Sequence[int],
        state: torch.Tensor | None,
        start: int,
        stop: int,
        until: Any = None,
    ) -> torch.Tensor:
        """Layer `stop` [1, n, d], from layer `start`. Layer 0 needs no `state`.

        With `until`, a module in the last of those blocks, its output instead.
        """

        def before(block: Any, args: Any, kwargs: Any) -> None:
            raise _Reached(input_state(args, kwargs))

        def after(block: Any, args: Any, output: Any) -> None:
            raise _Reached(state_of(output))

        if stop == start and state is not None:
            return state
        hook = (
            (until or self.blocks[stop - 1]).register_forward_hook(after)
            if stop
            else self.blocks[0].register_forward_pre_hook(before, with_kwargs=True)
        )
        try:
            with hook, self.resumed(start, state):
                run_stack(self.model, [ids])
        except _Reached as reached:
            return reached.args[0]
        raise ValueError(f"{type(self.model).__name__} did not run block {stop - 1}")
