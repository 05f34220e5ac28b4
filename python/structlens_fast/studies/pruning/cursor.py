"""Some windows, held at one layer of the model."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch

from structlens_fast.models.predictor import Predictor
from structlens_fast.models.scoring import total_losses
from structlens_fast.models.spans import Spans
from structlens_fast.models.types import Windows
from structlens_fast.runs.batches import batched_windows


@dataclass
class Cursor:
    """Each of the `batches` has its `states` [windows, tokens, width] at `layer`."""

    spans: Spans
    batches: list[Windows]
    states: list[torch.Tensor]
    layer: int

    @classmethod
    def at_start(cls, spans: Spans, windows: Windows) -> Cursor:
        batches = batched_windows(spans.model, windows)
        return cls(spans, batches, [spans.embed(rows) for rows in batches], layer=0)

    def copy(self) -> Cursor:
        return Cursor(self.spans, self.batches, list(self.states), self.layer)

    def advance_to(self, layer: int) -> None:
        """Runs the blocks up to `layer`. States are replaced one by one, which bounds memory."""
        for index, rows in enumerate(self.batches):
            self.states[index] = self.spans.advance(rows, self.states[index], self.layer, layer)
        self.layer = layer

    def advance_without(self, layer: int, removed: Collection[int]) -> None:
        """As `advance_to`, but passing over the `removed` blocks."""
        for block in sorted(removed):
            if self.layer <= block < layer:
                self.advance_to(block)
                self.jump_to(block + 1)
        self.advance_to(layer)

    def jump_to(self, layer: int) -> None:
        """Passes over the blocks up to `layer`, as if they were removed."""
        self.layer = layer

    def mean_loss(self, predictor: Predictor, without: Collection[int]) -> float:
        """Per token, running on from here without some blocks. Infinite in place of NaN."""
        total = 0.0
        for rows, state in zip(self.batches, self.states, strict=True):
            with self.spans.resumed(self.layer, state, without):
                total += sum(total_losses(predictor, rows))
        if not math.isfinite(total):
            return math.inf
        return total / sum(len(ids) - 1 for rows in self.batches for ids in rows)
