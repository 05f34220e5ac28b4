"""Runs some of a model's blocks, from a state that was kept earlier.

The model's own forward pass still runs, so masks and positions are its own; the other blocks are
just made to return at once.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeAlias

import torch

from structlens_fast.models.architecture import (
    input_state,
    shared_key_producers,
    state_of,
    with_state,
)
from structlens_fast.models.edits import Edits, evaluating
from structlens_fast.models.forward import run_model
from structlens_fast.models.hooks import Reached, on_output
from structlens_fast.models.layer_reader import LayerReader
from structlens_fast.models.self_checks import (
    Unsupported,
    agree,
    passes,
    trial_rows,
    unsupported_on_error,
)
from structlens_fast.models.types import BlockOutput, Ids, Windows

#: A function from a block's input to what takes the place of its output.
StandIn: TypeAlias = Callable[[torch.Tensor], torch.Tensor]


def _stop_after(state: torch.Tensor, output: BlockOutput) -> None:
    raise Reached(state_of(output))


def _pass_input_on(state: torch.Tensor, output: BlockOutput) -> BlockOutput:
    return with_state(output, state)


@contextmanager
def overwritten(blocks: torch.nn.ModuleList, indices: Iterable[int]) -> Iterator[None]:
    """Make these blocks return their input. They still run, and so still fill their caches."""
    with ExitStack() as hooks:
        for index in indices:
            hooks.enter_context(on_output(blocks[index], _pass_input_on))
        yield


class BlockRunner:
    """Runs chosen blocks of a model, and leaves out the others.

    Attributes
    ----------
    can_resume : bool
        Whether a pass can start from a kept state. It cannot where blocks hand on more than that,
        such as keys. Every block then runs, and a given state is ignored.
    """

    def __init__(self, reader: LayerReader) -> None:
        self.reader = reader
        self.model = reader.model
        self.blocks = reader.trace.blocks
        self.depth = reader.depth
        if reader.trace.shares_blocks:
            raise Unsupported(self.model, "its blocks are one module, so none can be left out")
        self.can_resume = not shared_key_producers(self.model)
        with evaluating(self.model):
            self.can_resume = self.can_resume and passes(self._resuming_is_exact)
            with (
                unsupported_on_error(self.model, "when a block is left out"),
                self.resumed(skip=[0]),
            ):
                run_model(self.model, trial_rows(self.model))

    def _resuming_is_exact(self) -> bool:
        ids = trial_rows(self.model)[0]
        for block, state in enumerate(self.all_layers(ids)[:-1]):
            with overwritten(self.blocks, [block]):
                wanted = run_model(self.model, [ids])
            with self.resumed(block, state, [block]):
                if not agree(self.model, run_model(self.model, [ids]), wanted):
                    return False
        return True

    @contextmanager
    def resumed(
        self, start: int = 0, state: torch.Tensor | None = None, skip: Collection[int] = ()
    ) -> Iterator[None]:
        """Make forward passes begin at block `start` with `state`, and leave out `skip`."""
        if not self.can_resume:
            with overwritten(self.blocks, skip):
                yield
            return

        def bypass(index: int, given: torch.Tensor) -> torch.Tensor:
            return state.to(given.device) if state is not None and index < start else given

        with self.replaced({index: partial(bypass, index) for index in {*range(start), *skip}}):
            yield

    @contextmanager
    def replaced(self, stand_ins: Mapping[int, StandIn]) -> Iterator[None]:
        """Run functions in place of these blocks. That needs `can_resume`."""

        def forward(index: int, *args: object, **kwargs: object) -> BlockOutput:
            output = stand_ins[index](input_state(args, kwargs))
            return with_state(self.reader.trace.form_of(index), output)

        with Edits() as edits:
            for index in stand_ins:
                edits.set(self.blocks[index], "forward", partial(forward, index))
            yield

    def embed(self, rows: Windows) -> torch.Tensor:
        """Return layer 0 as [rows, tokens, width]. In this class, all rows are equally long."""
        return self._run_to_layer(0, rows, 0, None)

    def advance(self, rows: Windows, state: torch.Tensor, start: int, stop: int) -> torch.Tensor:
        """Compute layer `stop` from the `state` of layer `start`."""
        return state if stop == start else self._run_to_layer(stop, rows, start, state)

    def advance_to(
        self, module: torch.nn.Module, rows: Windows, state: torch.Tensor, start: int
    ) -> torch.Tensor:
        """Compute the output of `module` from the `state` of layer `start`."""
        with on_output(module, _stop_after):
            return self._run_to_layer(self.depth, rows, start, state)

    def all_layers(self, ids: Ids) -> list[torch.Tensor]:
        with self.reader.recording() as layers:
            self.reader.run([ids])
        return layers

    def _run_to_layer(
        self, stop: int, rows: Windows, start: int, state: torch.Tensor | None
    ) -> torch.Tensor:
        def on_layer(layer: int, states: torch.Tensor) -> None:
            if layer == stop:
                raise Reached(states)

        try:
            with self.resumed(start, state), self.reader.watching(on_layer):
                self.reader.run(rows)
        except Reached as reached:
            return reached.state
        raise AssertionError("watching reports every layer")
