"""Runs a batch, and hands over each layer of states as the model produces it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import torch

from structlens_fast.models.anatomy import has_streams, input_state, state_of, text_config
from structlens_fast.models.edits import evaluating
from structlens_fast.models.forward import accepts, run_model, run_stack
from structlens_fast.models.layout import find_layout, record_calls
from structlens_fast.models.probing import Unsupported, agree, holds, probe_rows, rotary_switch
from structlens_fast.models.types import Args, BlockOutput, Kwargs, Windows
from structlens_fast.models.wrappers import entry_point, unwrap

#: Called with a layer's number and its states [batch, tokens, width].
OnLayer = Callable[[int, torch.Tensor], None]

_SHORT_PROBE_TOKENS = 3


class LayerReader:
    """A model's layers. Making one refuses a model whose layers cannot be read."""

    def __init__(self, given: torch.nn.Module) -> None:
        self.model = unwrap(given)
        if entry_point(given) is not self.model:
            raise Unsupported(
                self.model,
                "its adapter adds virtual tokens or acts on the input, so only evaluate can use it",
            )
        with evaluating(self.model):
            self.layout = find_layout(self.model)
            #: Whether the layers can be had without computing logits.
            self.runs_headless = holds(self._stack_gives_the_same_layers)
        self.depth = self.layout.depth

    def _stack_gives_the_same_layers(self) -> bool:
        if self.model.config.is_encoder_decoder:
            return False
        with ExitStack() as hooks:
            calls = record_calls(hooks, self.layout.blocks)
            run_stack(self.model, probe_rows(self.model))
        wanted = self.layout.calls
        return len(calls) == len(wanted) and agree(self.model, calls[-1].output, wanted[-1].output)

    @cached_property
    def can_batch(self) -> bool:
        """Whether a text in a padded batch gets the states that it gets alone."""
        with evaluating(self.model):
            return holds(self._ignores_padding) and rotary_switch(self.model) is None

    def _ignores_padding(self) -> bool:
        long, other = probe_rows(self.model)
        short = other[:_SHORT_PROBE_TOKENS]
        alone = self._run_and_collect([short])[-1][0]
        together = self._run_and_collect([long, short])[-1][1]
        return agree(self.model, together[: len(alone)], alone)

    def batch_size(self, wanted: int) -> int:
        return wanted if wanted == 1 or self.can_batch else 1

    def run(self, batch: Windows) -> None:
        """One pass, for the sake of the hooks."""
        if self.runs_headless:
            run_stack(self.model, batch)
        elif accepts(self.model, "logits_to_keep"):
            run_model(self.model, batch, logits_to_keep=1)
        else:
            run_model(self.model, batch)

    @contextmanager
    def watching(self, on_layer: OnLayer) -> Iterator[None]:
        """Reports the layers of one pass: the input of block 0, and each block's raw output.

        A block that the model leaves out changes nothing, so its layer repeats the one before.
        """
        thread = threading.get_ident()  # other threads may be using the model too
        layout = self.layout
        # A call's output is every layer up to the place of the next call.
        ends = [*layout.places[1:], self.depth]
        done = 0

        def before(block: torch.nn.Module, args: Args, kwargs: Kwargs) -> None:
            if threading.get_ident() != thread:
                return
            if done == len(layout.calls) or block is not layout.blocks[layout.calls[done].index]:
                raise Unsupported(self.model, "which of its blocks run depends on the text")
            if done == 0:
                for layer in range(layout.places[0] + 1):
                    on_layer(layer, input_state(args, kwargs))

        def after(block: torch.nn.Module, args: Args, output: BlockOutput) -> None:
            nonlocal done
            if threading.get_ident() != thread:
                return
            for layer in range(layout.places[done] + 1, ends[done] + 1):
                on_layer(layer, state_of(output))
            done += 1

        with ExitStack() as hooks:
            for block in set(layout.blocks):
                hooks.enter_context(block.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(block.register_forward_hook(after))
            yield
        if done != len(layout.calls):
            raise Unsupported(self.model, "which of its blocks run depends on the text")

    def active_stream(self, states: torch.Tensor) -> torch.Tensor:
        """Of Gemma 3n's four streams, the one that its blocks compute on."""
        return states[text_config(self.model).altup_active_idx] if has_streams(states) else states

    def stream(self, batch: Windows, on_layer: OnLayer, *, final_norm: bool = False) -> None:
        """Runs a batch of at most `batch_size`. `final_norm` normalises the last layer."""

        def on_raw_layer(layer: int, states: torch.Tensor) -> None:
            if layer < self.depth or not final_norm:
                on_layer(layer, self.active_stream(states))

        if not final_norm:
            with self.watching(on_raw_layer):
                self.run(batch)
            return
        if not self.runs_headless:
            raise ValueError("final_norm does not apply: this model's norm is a part of its head")
        with self.watching(on_raw_layer):
            final = run_stack(self.model, batch)
        if final.shape[-1] != self.layout.calls[-1].output.shape[-1]:
            raise ValueError("final_norm does not apply: this model's last layer changes width")
        on_layer(self.depth, final)

    def _run_and_collect(self, batch: Windows) -> list[torch.Tensor]:
        layers: list[torch.Tensor] = []
        with self.watching(lambda _, states: layers.append(side_by_side(states).clone())):
            self.run(batch)
        return layers

    def collect(self, batch: Windows) -> list[torch.Tensor]:
        """Every layer [batch, tokens, width], with Gemma 3n's streams side by side."""
        if self.batch_size(len(batch)) == len(batch):
            return self._run_and_collect(batch)
        singly = [self._run_and_collect([ids]) for ids in batch]
        return [
            torch.nn.utils.rnn.pad_sequence([states[0] for states in layer], batch_first=True)
            for layer in zip(*singly, strict=True)
        ]


def side_by_side(states: torch.Tensor) -> torch.Tensor:
    return torch.cat(list(states), dim=-1) if has_streams(states) else states
