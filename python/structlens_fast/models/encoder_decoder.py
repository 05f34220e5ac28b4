"""The layers of the encoder, or of the decoder, of an encoder-decoder."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import torch

from structlens_fast.models.architecture import entry_point, state_of, unwrap
from structlens_fast.models.block_trace import check_stream, record_calls
from structlens_fast.models.edits import evaluating
from structlens_fast.models.forward import padded, plain_options
from structlens_fast.models.hooks import on_input, on_output
from structlens_fast.models.layer_reader import LayerReader, OnLayer
from structlens_fast.models.self_checks import Unsupported, trial_rows, unsupported_on_error
from structlens_fast.models.types import BlockOutput, Ids, Model, Windows

PARTS = ("encoder", "decoder")


@dataclass(frozen=True)
class EncoderDecoderReader:
    """Reads one text at a time. For the decoder, the encoder first reads `source`."""

    model: Model
    part: str
    blocks: torch.nn.ModuleList
    source: Windows

    @classmethod
    def of(cls, model: Model, part: str) -> EncoderDecoderReader:
        """Make a reader.

        Refuse a part whose blocks do not pass on one residual stream, in order.
        """
        with (
            evaluating(model),
            unsupported_on_error(model, f"to run its {part} on a few tokens of text"),
        ):
            rows = trial_rows(model)
            reader = cls(model, part, first_block_list(_stack(model, part)), rows)
            with record_calls(reader.blocks) as calls:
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

    def after(self, source: Windows) -> EncoderDecoderReader:
        return replace(self, source=source)

    def _run(self, batch: Windows) -> None:
        inputs = padded(self.model, batch)
        if self.part == "encoder":
            self.model.get_encoder()(**inputs)
            return
        source = padded(self.model, self.source)
        self.model(**source, decoder_input_ids=inputs["input_ids"], **plain_options(self.model))

    def stream(self, batch: Windows, on_layer: OnLayer, *, final_norm: bool = False) -> None:
        """Run one text, and call `on_layer` with each layer, as `LayerReader.stream` does."""
        last = _stack(self.model, self.part) if final_norm else self.blocks[-1]

        def report(layer: int, states: torch.Tensor) -> None:
            on_layer(layer, states[:, : max(map(len, batch))])  # without the model's own padding

        with watching_blocks(self.blocks, last, report):
            self._run(batch)


@contextmanager
def watching_blocks(
    blocks: torch.nn.ModuleList, last: torch.nn.Module, on_layer: OnLayer
) -> Iterator[None]:
    """Call `on_layer` with the first block's input, and the outputs of the others and of `last`."""

    def after(layer: int, state: torch.Tensor, output: BlockOutput) -> None:
        on_layer(layer, state_of(output))

    with ExitStack() as hooks:
        hooks.enter_context(on_input(blocks[0], partial(on_layer, 0)))
        for layer, module in enumerate([*blocks[:-1], last], start=1):
            hooks.enter_context(on_output(module, partial(after, layer)))
        yield


def first_block_list(stack: torch.nn.Module) -> torch.nn.ModuleList:
    for module in stack.modules():
        if isinstance(module, torch.nn.ModuleList):
            return module
    raise ValueError(f"cannot find a list of blocks in {type(stack).__name__}")


def _stack(model: Model, part: str) -> torch.nn.Module:
    return model.get_encoder() if part == "encoder" else model.get_decoder()


def decoder_start(model: Model, target: Ids) -> int:
    """Return the decoder's first token. mBART takes it from the end of the target."""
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


def open_reader(given: torch.nn.Module, part: str | None) -> LayerReader | EncoderDecoderReader:
    if part is None:
        return LayerReader(given)
    model = unwrap(given)
    if entry_point(given) is not model:
        raise Unsupported(model, "its adapter adds virtual tokens or acts on the input")
    return EncoderDecoderReader.of(model, part)
