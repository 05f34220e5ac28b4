"""Closed-form repair of a pruned model, folded into its existing weights.

The dense and the pruned model advance together, a block at a time, and ridge regressions predict
what the pruned state lacks of the dense one. Before each gap, the MLP's inner activations predict
the dense state after the gap. In each later block, the attention heads' outputs predict the dense
state after that attention. Each map is added to the output projection that reads those features.
Refitting the later MLPs too lowers the squared error but raises the loss, so they are left alone.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import torch

from structlens_fast.feedback import Progress, no_progress
from structlens_fast.models.edits import Edits
from structlens_fast.models.projections import Projection, find_projections
from structlens_fast.models.spans import Spans

Windows = Sequence[list[int]]

# Ridge penalties, in tokens per feature, so that small samples are trusted less.
GAP_RIDGE, ATTENTION_RIDGE = 0.5, 2.0


class Regression:
    """Weighted least squares, accumulated a window at a time."""

    def __init__(self) -> None:
        self.gram: Any = 0
        self.cross: Any = 0
        self.tokens = 0

    def add(self, inputs: torch.Tensor, states: torch.Tensor, targets: torch.Tensor) -> None:
        states, targets = (x.flatten(0, -2).to(inputs.device).float() for x in (states, targets))
        # Later blocks normalise each token, so what matters is its relative error.
        weights = 1 / targets.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        weighted = inputs * weights
        self.gram = self.gram + weighted.T @ weighted
        self.cross = self.cross + weighted.T @ ((targets - states) * weights)
        self.tokens += len(inputs)

    def solve(self, ridge: float) -> torch.Tensor:
        device = "cpu" if self.gram.device.type == "mps" else self.gram.device
        gram, cross = self.gram.to(device).double(), self.cross.to(device).double()
        if not (gram.isfinite().all() and cross.isfinite().all()):
            raise ValueError("the model's states are not finite; try a wider dtype")
        scale = gram.diagonal() + gram.diagonal().median() + 1e-30
        gram.diagonal().add_(scale * (ridge * len(gram) / self.tokens + 1e-3))
        return torch.linalg.solve(gram, cross).float().to(self.gram.device)


class Repairer:
    def __init__(self, spans: Spans, probe: list[int]) -> None:
        self.spans, self.depth = spans, len(spans.blocks)
        self.projections: dict[int, list[Projection]] = {}
        state = spans.advance(probe, None, 0, 0)
        for block in range(self.depth):
            if found := find_projections(spans, probe, state, block):
                self.projections[block] = found
            state = spans.advance(probe, state, block, block + 1)

    def _advance(self, windows: Windows, states: list[Any], start: int, stop: int) -> None:
        for index, ids in enumerate(windows):
            states[index] = self.spans.advance(ids, states[index], start, stop)

    def fit_gap(
        self, block: int, windows: Windows, states: list[Any], targets: list[Any], edits: Edits
    ) -> None:
        """Edits `block`'s MLP so that the block takes `states` closer to `targets`."""
        regression, mlp = Regression(), self.projections[block][-1]
        for ids, state, target in zip(windows, states, targets, strict=True):
            with mlp.recording() as seen:
                output = self.spans.advance(ids, state, block, block + 1)
            regression.add(mlp.features(seen[0]), output, target)
        mlp.add(regression.solve(GAP_RIDGE), edits)

    def _fit_attention(
        self, block: int, windows: Windows, pruned: list[Any], dense: list[Any], edits: Edits
    ) -> None:
        """Edits `block`'s attention, after taking `dense` through the block as it was."""
        regression, attention = Regression(), self.projections[block][0]
        for index, ids in enumerate(windows):
            before = dense[index]
            with attention.recording() as seen:
                dense[index] = self.spans.advance(ids, before, block, block + 1)
                target = before.to(seen[1]) + seen[1]
                self.spans.advance(ids, pruned[index], block, block + 1, until=attention.module)
            regression.add(attention.features(seen[0]), pruned[index].to(seen[1]) + seen[1], target)
        attention.add(regression.solve(ATTENTION_RIDGE), edits)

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
        gaps = {block for block in kept if block + 1 in removed and block in self.projections}
        later = {b for b in kept if b > min(removed) and len(self.projections.get(b, [])) > 1}
        chosen = sorted(gaps if gaps_only else gaps | later)
        if not chosen:
            return []
        layer = min(chosen[0], min(removed))  # the dense model's
        pruned: list[Any] = [None] * len(windows)
        self._advance(windows, pruned, 0, layer)
        dense = list(pruned)
        for block in [block for block in kept if layer <= block <= chosen[-1]]:
            if block in later and not gaps_only:
                self._advance(windows, dense, layer, block)
                self._fit_attention(block, windows, pruned, dense, edits)
                layer = block + 1
            if block in gaps:
                self._advance(windows, dense, layer, following[block])
                self.fit_gap(block, windows, pruned, dense, edits)
                layer = following[block]
            if block < chosen[-1]:
                self._advance(windows, pruned, block, block + 1)
            if not gaps_only:
                progress("repair", block + 1, chosen[-1] + 1)
        return chosen
