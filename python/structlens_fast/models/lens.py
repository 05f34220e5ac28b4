"""The logit lens and the tuned lens."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import torch

from structlens_fast._types import PathLike
from structlens_fast.models.capture import LayerReader
from structlens_fast.models.edits import evaluating
from structlens_fast.models.lens_files import (
    Affine,
    notice_other_model,
    read_translators,
    write_translators,
)
from structlens_fast.models.types import Windows
from structlens_fast.models.unembedding import Unembedding


class Lens:
    """Reads logits from any layer of a causal model, or of an encoder-decoder's decoder.

    Parameters
    ----------
    model : transformers model
    tuned : str or path, optional
        A tuned lens: a folder, or the model id of a published one. By default the logit lens.

    Attributes
    ----------
    depth, width : int
        The model's blocks, and the width of its states.
    """

    def __init__(self, model: torch.nn.Module, tuned: PathLike | None = None) -> None:
        self.model = model
        self._reader = LayerReader(model)
        self.unembed = Unembedding(self._reader)
        self.depth = self.unembed.depth
        self.width = self.unembed.width
        #: One for each layer below the last. The logit lens has none.
        self.translators: list[Affine] = []
        if tuned is not None:
            device = self.unembed.device
            for weight, bias in read_translators(os.fspath(tuned), self.depth, self.width):
                self.translators.append(Affine(weight.to(device).float(), bias.to(device).float()))
            notice_other_model(os.fspath(tuned), self._reader.model)

    def __repr__(self) -> str:
        kind = "tuned" if self.translators else "logit"
        return f"Lens({kind}, depth={self.depth}, width={self.width})"

    def __call__(
        self, states: torch.Tensor, layer: int, rows: Sequence[int] | None = None
    ) -> torch.Tensor:
        """Logits [..., vocabulary] of a layer's `states` [..., width], or only those of `rows`."""
        if not 0 <= layer <= self.depth:
            raise ValueError(f"layer must lie between 0 and {self.depth}, not {layer}")
        if states.shape[-1] != self.width:
            raise ValueError(f"states must have width {self.width}, not {states.shape[-1]}")
        if layer < len(self.translators):
            weight, bias = self.translators[layer]
            states = states.to(weight)
            states = states + torch.nn.functional.linear(states, weight, bias)
        return self.unembed(states, rows)

    def states(self, batch: Windows) -> list[torch.Tensor]:
        """Each layer's states [batch, tokens, width] for lists of token ids, padded on the right.

        An encoder-decoder gives those of its decoder's first position.
        """
        with evaluating(self._reader.model):
            return self._reader.collect(batch)

    def write(self, folder: Path, model_name: str) -> None:
        """Writes config.json and params.pt, as the tuned-lens package reads them."""
        shape = (self.depth, self.width)
        write_translators(folder, self.translators, self._reader.model, model_name, shape)
