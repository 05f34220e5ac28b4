"""Some windows, held at one layer of the model."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch

from structlens_fast.models.predictor import Predictor
from structlens_fast.models.scoring import total_loss
from structlens_fast.models.spans import Spans
from structlens_fast.models.types import Windows


@dataclass
class Cursor:
    """Each of the `windows` has its `states` [1, tokens, width] at `layer`."""

    spans: Spans
    windows: Windows
    states: list[torch.Tensor]
    layer: int

    @classmethod
    def at_start(cls, spans: Spans, windows: Windows) -> Cursor:
        return cls(spans, windows, [spans.embed(ids) for ids in windows], layer=0)

    def copy(self) -> Cursor:
        return Cursor(self.spans, self.windows, list(self.states), self.layer)

    def advance_to(self, layer: int) -> None:
        """Runs the blocks up to `layer`. States are replaced one by one, which bounds memory."""
        for index, ids in enumerate(self.windows):
            self.states[index] = self.spans.advance(ids, self.states[index], self.layer, layer)
        self.layer = layer

    def jump_to(self, layer: int) -> None:
        """Passes over the blocks up to `layer`, as if they were removed."""
        self.layer = layer

    def mean_loss(self, predictor: Predictor, without: Collection[int]) -> float:
        """Per token, running on from here without some blocks. Infinite in place of NaN."""
        total = 0.0
        for ids, state in zip(self.windows, self.states, strict=True):
            with self.spans.resumed(self.layer, state, without):
                total += total_loss(predictor, ids)
        if not math.isfinite(total):
            return math.inf
        return total / sum(len(ids) - 1 for ids in self.windows)
