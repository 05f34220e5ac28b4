"""Closed-form repair of a pruned model, folded into its existing weights.

The dense and the pruned model advance together, a block at a time, and ridge regressions predict
what the pruned state lacks of the dense one. Before each gap, the MLP's inner activations predict
the dense state after the gap. In each later block, the attention heads' outputs predict the dense
state after that attention. Each map is folded into the weights that read those features.
Refitting the later MLPs too lowers the squared error but raises the loss, so they are left alone.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection

import torch

from structlens_fast.feedback import Progress, no_progress
from structlens_fast.models.edits import Edits
from structlens_fast.models.partial_forward import BlockRunner
from structlens_fast.models.projections import BlockProjections, find_projections
from structlens_fast.models.types import Ids, Windows
from structlens_fast.models.weight_updates import NormGains, WeightUpdate
from structlens_fast.studies.pruning.activation_cache import ActivationCache
from structlens_fast.studies.shared.least_squares import LEAST_LENGTH, NormalEquations

# Ridge penalties, in tokens per feature, so that small samples are trusted less.
GAP_RIDGE = 0.5
ATTENTION_RIDGE = 2.0
_LEAST_RIDGE = 1e-3
_LEAST_ENERGY = 1e-30  # keeps the equations solvable if every feature is zero


class _Regression:
    """A ridge regression from a module's features to the error of the hidden states."""

    def __init__(self, update: WeightUpdate) -> None:
        self._update = update
        self._equations = NormalEquations()

    def add(self, features: torch.Tensor, states: torch.Tensor, targets: torch.Tensor) -> None:
        states = states.flatten(0, -2).to(features)
        targets = targets.flatten(0, -2).to(features)
        # Later blocks normalise each token, so what matters is its relative error.
        weights = 1 / targets.norm(dim=-1, keepdim=True).clamp(min=LEAST_LENGTH)
        self._equations.add(features, targets - states, weights)

    def fold_in(self, ridge: float, edits: Edits) -> None:
        gram, cross = self._equations.in_float64()
        energy = gram.diagonal() + gram.diagonal().median() + _LEAST_ENERGY
        if isinstance(self._update, NormGains):  # one unknown for each channel needs little ridge
            correction = cross.diagonal() / (gram.diagonal() + energy * _LEAST_RIDGE)
        else:
            features_per_token = len(gram) / self._equations.rows
            gram.diagonal().add_(energy * (ridge * features_per_token + _LEAST_RIDGE))
            correction = torch.linalg.solve(gram, cross)
        self._update.add(correction.float().to(self._equations.device), edits)


class Repairer:
    """Repairs one model, for any set of removed blocks.

    Attributes
    ----------
    projections : dict
        For each block that can take a repair.
    """

    def __init__(self, runner: BlockRunner, trial_ids: Ids) -> None:
        self._runner = runner
        self.projections: dict[int, BlockProjections] = {}
        if not runner.can_resume:
            return
        for block, state in enumerate(runner.all_layers(trial_ids)[:-1]):
            found = find_projections(runner, trial_ids, state, block)
            if found is not None:
                self.projections[block] = found

    def fit_gap(self, pruned: ActivationCache, dense: ActivationCache, edits: Edits) -> None:
        """Update the MLP of the block at `pruned`, so that its output comes closer to `dense`."""
        block = pruned.layer
        for update in self.projections[block].mlp:
            regression = _Regression(update)
            for index, rows in enumerate(pruned.batches):
                with update.recording() as call:
                    output = self._runner.advance(rows, pruned.states[index], block, block + 1)
                regression.add(call.features, output, dense.states[index])
            regression.fold_in(GAP_RIDGE, edits)

    def _fit_attention(self, pruned: ActivationCache, dense: ActivationCache, edits: Edits) -> None:
        """Run `dense` through its next block, and fit that block's attention to match it."""
        block = pruned.layer
        updates = self.projections[block].attention
        targets = []
        for index, rows in enumerate(dense.batches):
            dense_input = dense.states[index]
            with updates[0].recording() as call:
                dense.states[index] = self._runner.advance(rows, dense_input, block, block + 1)
            targets.append(dense_input.flatten(0, -2).to(call.update) + call.update)
        dense.jump_to(block + 1)
        for update in updates:
            regression = _Regression(update)
            for rows, state, target in zip(pruned.batches, pruned.states, targets, strict=True):
                with update.recording() as call:
                    self._runner.advance_to(update.module, rows, state, block)
                after = state.flatten(0, -2).to(call.update) + call.update
                regression.add(call.features, after, target)
            regression.fold_in(ATTENTION_RIDGE, edits)

    def repair(
        self,
        removed: Collection[int],
        windows: Windows,
        edits: Edits,
        *,
        progress: Progress = no_progress,
    ) -> list[int]:
        """Update the remaining blocks to make up for `removed`. Return those that changed."""
        depth = self._runner.depth
        kept = [block for block in range(depth) if block not in removed]
        editable = [block for block in kept if block in self.projections]
        before_gaps = {block for block in editable if block + 1 in removed}
        after_a_gap = [block for block in editable if block > min(removed)]
        attentions = {block for block in after_a_gap if self.projections[block].attention}
        edited = sorted({*before_gaps, *attentions})
        if not edited:
            return []

        # Up to the first change, the two models are the same.
        start = min(edited[0], min(removed))
        dense = ActivationCache.at_start(self._runner, windows)
        dense.advance_to(start)
        pruned = dense.copy()
        for block, following in itertools.pairwise([*kept, depth]):
            if not start <= block <= edited[-1]:
                continue
            pruned.jump_to(block)
            # `dense` passes each block before that block is edited.
            if block in attentions:
                dense.advance_to(block)
                self._fit_attention(pruned, dense, edits)
            if block in before_gaps:
                dense.advance_to(following)
                self.fit_gap(pruned, dense, edits)
            if block < edited[-1]:
                pruned.advance_to(block + 1)
            progress("repair", block + 1, edited[-1] + 1)
        return edited
