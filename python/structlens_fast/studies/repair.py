"""Closed-form repair of a pruned model, folded into its existing weights.

The dense and the pruned model advance together, a block at a time. At each surviving block from
the one before the first gap, a ridge regression from the MLP's inner activations predicts what the
pruned state still lacks of the dense state that the next survivor expects. That map is added to
the MLP's output projection. Only the current layer of each sample is held.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import torch

from structlens_fast.feedback import Progress, no_progress
from structlens_fast.models.edits import Edits
from structlens_fast.models.projections import Projection, find_projection
from structlens_fast.models.spans import Spans

Windows = Sequence[list[int]]

# The ridge penalty is worth this many tokens per feature, so small samples are trusted less.
RIDGE = 0.5


class Regression:
    """Weighted least squares, accumulated a window at a time."""

    def __init__(self) -> None:
        self.gram: Any = 0
        self.cross: Any = 0
        self.tokens = 0

    def add(self, inputs: torch.Tensor, states: torch.Tensor, targets: torch.Tensor) -> None:
        states, targets = (x[0].to(inputs.device).float() for x in (states, targets))
        # Later blocks normalise each token, so what matters is its relative error.
        weights = 1 / targets.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        weighted = inputs * weights
        self.gram = self.gram + weighted.T @ weighted
        self.cross = self.cross + weighted.T @ ((targets - states) * weights)
        self.tokens += len(inputs)

    def solve(self) -> torch.Tensor:
        device = "cpu" if self.gram.device.type == "mps" else self.gram.device
        gram, cross = self.gram.to(device).double(), self.cross.to(device).double()
        if not (gram.isfinite().all() and cross.isfinite().all()):
            raise ValueError("the model's states are not finite; try a wider dtype")
        scale = gram.diagonal() + gram.diagonal().median() + 1e-30
        gram.diagonal().add_(scale * (RIDGE / 2 * len(gram) / self.tokens + 1e-4))
        return torch.linalg.solve(gram, cross).float().to(self.gram.device)


class Repairer:
    def __init__(self, spans: Spans, probe: list[int]) -> None:
        self.spans, self.depth = spans, len(spans.blocks)
        self.projections: dict[int, Projection] = {}
        state = spans.advance(probe, None, 0, 0)
        for block in range(self.depth):
            if found := find_projection(spans, probe, state, block):
                self.projections[block] = found
            state = spans.advance(probe, state, block, block + 1)

    def _advance(self, windows: Windows, states: list[Any], start: int, stop: int) -> None:
        for index, ids in enumerate(windows):
            states[index] = self.spans.advance(ids, states[index], start, stop)

    def fit_block(
        self, block: int, windows: Windows, states: list[Any], targets: list[Any], edits: Edits
    ) -> None:
        """Edits `block` so that it takes `states` closer to `targets`."""
        regression, projection = Regression(), self.projections[block]
        for ids, state, target in zip(windows, states, targets, strict=True):
            with projection.recording() as calls:
                output = self.spans.advance(ids, state, block, block + 1)
            regression.add(calls[0], output, target)
        projection.add(regression.solve(), edits)

    def repair(
        self,
        removed: Collection[int],
        windows: Windows,
        edits: Edits,
        *,
        gaps_only: bool = False,
        progress: Progress = no_progress,
    ) -> list[int]:
        """Edits the survivors for a model without `removed`, and returns those that it edited.

        `gaps_only` fits just the block before each gap, which is enough to rank candidates.
        """
        kept = [block for block in range(self.depth) if block not in removed]
        following = dict(itertools.pairwise([*kept, self.depth]))
        chosen = [
            block
            for block in kept
            if block in self.projections
            and (block + 1 in removed or (block > min(removed) and not gaps_only))
        ]
        if not chosen:
            return []
        start = min(chosen[0], min(removed))
        pruned: list[Any] = [None] * len(windows)
        self._advance(windows, pruned, 0, start)
        dense, dense_layer = list(pruned), start
        for block in (block for block in kept if start <= block <= chosen[-1]):
            if block in chosen:
                self._advance(windows, dense, dense_layer, following[block])
                dense_layer = following[block]
                self.fit_block(block, windows, pruned, dense, edits)
                progress("repair", chosen.index(block) + 1, len(chosen))
            if block < chosen[-1]:
                self._advance(windows, pruned, block, block + 1)
        return chosen
