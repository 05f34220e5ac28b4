"""The layers of the encoder, or of the decoder, of an encoder-decoder."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import torch

from structlens_fast.models.anatomy import input_state, state_of
from structlens_fast.models.capture import LayerReader, OnLayer
from structlens_fast.models.edits import evaluating
from structlens_fast.models.forward import padded, plain_options
from structlens_fast.models.layout import check_stream, record_calls
from structlens_fast.models.probing import Unsupported, probe_rows, required
from structlens_fast.models.types import Args, BlockOutput, Ids, Kwargs, Model, Windows
from structlens_fast.models.wrappers import entry_point, unwrap

PARTS = ("encoder", "decoder")


@dataclass(frozen=True)
class PartReader:
    """Reads one text at a time. For the decoder, the encoder first reads `source`."""

    model: Model
    part: str
    blocks: torch.nn.ModuleList
    source: Windows

    @classmethod
    def of(cls, model: Model, part: str) -> PartReader:
        """Refuses a part whose blocks do not hand one residual stream on, in order."""
        with evaluating(model), required(model, f"to run its {part} on a few tokens of text"):
            lists = (m for m in _stack(model, part).modules() if isinstance(m, torch.nn.ModuleList))
            rows = probe_rows(model)
            reader = cls(model, part, next(lists), rows)
            with ExitStack() as hooks:
                calls = record_calls(hooks, reader.blocks)
                reader._run(rows)
        if [call.index for call in calls] != list(range(reader.depth)):
            raise Unsupported(model, f"the blocks of its {part} do not run once each, in order")
        check_stream(model, calls, (len(rows), len(rows[0])))
        return reader

    @property
    def depth(self) -> int:
        return len(self.blocks)

    def batch_size(self, wanted: int) -> int:
        return 1

    def after(self, source: Windows) -> PartReader:
        return replace(self, source=source)

    def _run(self, batch: Windows) -> None:
        inputs = padded(self.model, batch)
        if self.part == "encoder":
            self.model.get_encoder()(**inputs)
            return
        source = padded(self.model, self.source)
        self.model(**source, decoder_input_ids=inputs["input_ids"], **plain_options(self.model))

    def stream(self, batch: Windows, on_layer: OnLayer, *, final_norm: bool = False) -> None:
        """As that of `LayerReader`."""
        last = _stack(self.model, self.part) if final_norm else self.blocks[-1]

        def before(block: torch.nn.Module, args: Args, kwargs: Kwargs) -> None:
            on_layer(0, input_state(args, kwargs))

        def after(layer: int, module: torch.nn.Module, args: Args, output: BlockOutput) -> None:
            on_layer(layer, state_of(output))

        with ExitStack() as hooks:
            first = self.blocks[0]
            hooks.enter_context(first.register_forward_pre_hook(_own(before), with_kwargs=True))
            for layer, module in enumerate([*self.blocks[:-1], last], start=1):
                hooks.enter_context(module.register_forward_hook(_own(partial(after, layer))))
            self._run(batch)


def _own(hook: Callable[..., None]) -> Callable[..., None]:
    """Other threads may be using the model too."""
    thread = threading.get_ident()
    return lambda *arguments: hook(*arguments) if threading.get_ident() == thread else None


def _stack(model: Model, part: str) -> torch.nn.Module:
    return model.get_encoder() if part == "encoder" else model.get_decoder()


def decoder_start(model: Model, target: Ids) -> int:
    """The token before the target. mBART takes it from the target's end, where the language is."""
    shift = getattr(model, "prepare_decoder_input_ids_from_labels", None)
    start = getattr(model.config, "decoder_start_token_id", None)
    if start is None and shift is not None:
        return int(shift(torch.tensor([target]))[0, 0])
    if start is None:
        raise Unsupported(model, "its config does not name the decoder's first token")
    return int(start)


def check_part(model: Model, part: str | None) -> None:
    name = type(model).__name__
    if model.config.is_encoder_decoder and part is None:
        raise ValueError(f"{name} is an encoder-decoder; choose --part encoder or --part decoder")
    if part is not None and not model.config.is_encoder_decoder:
        raise ValueError(f"part applies to an encoder-decoder, and {name} is not one")


def open_reader(given: torch.nn.Module, part: str | None) -> LayerReader | PartReader:
    if part is None:
        return LayerReader(given)
    model = unwrap(given)
    if entry_point(given) is not model:
        raise Unsupported(model, "its adapter adds virtual tokens or acts on the input")
    return PartReader.of(model, part)
