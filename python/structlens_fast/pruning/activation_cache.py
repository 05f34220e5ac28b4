"""Hold the hidden states of some windows at one layer, and move them through the blocks."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch

from structlens_fast.evaluation.generation import total_losses
from structlens_fast.evaluation.partial_forward import BlockRunner
from structlens_fast.models.batches import batched_windows, has_accelerator
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.types import Windows


@dataclass
class ActivationCache:
    """The `states` [windows, tokens, width] of each of the `batches`, at `layer`."""

    runner: BlockRunner
    batches: list[Windows]
    states: list[torch.Tensor]
    layer: int

    @classmethod
    def at_start(cls, runner: BlockRunner, windows: Windows) -> ActivationCache:
        if has_accelerator(runner.model):
            windows = sorted(windows, key=len)  # since only equally long neighbours share a batch
        batches = batched_windows(runner.model, windows)
        return cls(runner, batches, [runner.embed(rows) for rows in batches], layer=0)

    @classmethod
    def one_by_one(cls, runner: BlockRunner, windows: Windows) -> ActivationCache:
        """Start with each window in a batch of its own."""
        batches: list[Windows] = [[ids] for ids in windows]
        return cls(runner, batches, [runner.embed(rows) for rows in batches], layer=0)

    @property
    def tokens(self) -> int:
        return sum(len(ids) for rows in self.batches for ids in rows)

    def copy(self) -> ActivationCache:
        return ActivationCache(self.runner, self.batches, list(self.states), self.layer)

    def advance_to(self, layer: int) -> None:
        """Run the blocks up to `layer`. States are replaced batch by batch, to bound memory."""
        for index, rows in enumerate(self.batches):
            self.states[index] = self.runner.advance(rows, self.states[index], self.layer, layer)
        self.layer = layer

    def jump_to(self, layer: int) -> None:
        """Skip the blocks up to `layer`, as if they were removed."""
        self.layer = layer

    def mean_loss(self, predictor: Predictor, without: Collection[int]) -> float:
        """Run the remaining blocks `without` some, and return the loss per token; inf for NaN."""
        total = 0.0
        for rows, state in zip(self.batches, self.states, strict=True):
            with self.runner.resumed(self.layer, state, without):
                total += sum(total_losses(predictor, rows))
        if not math.isfinite(total):
            return math.inf
        return total / sum(len(ids) - 1 for rows in self.batches for ids in rows)
