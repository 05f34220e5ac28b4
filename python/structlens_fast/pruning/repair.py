"""Closed-form repair of a pruned model, folded into its existing weights.

The dense and the pruned model advance together, a block at a time, and ridge regressions predict
what the pruned state lacks of the dense one. Before each gap, the MLP's neurons, pooled with those
of the removed blocks, predict the dense state after the gap. After it, the attention heads' outputs
predict the dense state after that attention. Each map is folded into the weights that read those
features. Without pooling, every later attention is refitted; with it, that gains little for its
time, and harms the probes. Refitting the later MLPs raises the loss.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import torch

from structlens_fast import distributed
from structlens_fast.evaluation.partial_forward import BlockRunner
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.models.batches import has_accelerator
from structlens_fast.models.edits import Edits
from structlens_fast.models.types import Ids, Windows
from structlens_fast.pruning.activation_cache import ActivationCache
from structlens_fast.pruning.neurons import Mlp, find_mlp
from structlens_fast.pruning.pooling import pooled_and_plain, strongest_guests
from structlens_fast.pruning.projections import BlockProjections, find_projections
from structlens_fast.pruning.regression import Regression
from structlens_fast.pruning.weight_updates import NormGains, WeightUpdate

# Ridge penalties, in tokens per feature.
GAP_RIDGE = 0.5
POOL_RIDGE = 2.0
ATTENTION_RIDGE = 2.0
# A window's first token is an attention sink, so an error there reaches every other token. If it
# counts as one token, the fit can drop its huge state. It counts as this share of its window.
_SHARE_OF_THE_FIRST_TOKEN = 0.25


class Repaired(NamedTuple):
    """The blocks that a repair changed, and those of them that took neurons from a gap."""

    blocks: list[int]
    pooled: list[int]


def _regression(update: WeightUpdate, at: ActivationCache, ridge: float) -> Regression:
    return Regression(at.tokens, ridge, may_be_dual=not isinstance(update, NormGains))


def _importance(rows: Windows, like: torch.Tensor) -> torch.Tensor:
    """Return the factor [tokens of all rows, 1] on each token's error."""
    length = len(rows[0])
    importance = like.new_ones(len(rows), length, 1)
    importance[:, 0] = math.sqrt(_SHARE_OF_THE_FIRST_TOKEN * length)
    return importance.flatten(0, 1)


def _fold_in(update: WeightUpdate, regression: Regression, edits: Edits) -> None:
    is_by_channel = isinstance(update, NormGains)
    update.add(regression.channel_scales() if is_by_channel else regression.solution(), edits)


class Repairer:
    """Repairs one model, for any set of removed blocks.

    Attributes
    ----------
    projections : dict
        For each block that can take a repair.
    """

    def __init__(self, runner: BlockRunner, trial_ids: Ids) -> None:
        self._runner = runner
        self._trial_ids = trial_ids
        self.projections: dict[int, BlockProjections] = {}
        if not runner.can_resume:
            return
        for block, state in enumerate(runner.all_layers(trial_ids)[:-1]):
            found = find_projections(runner, trial_ids, state, block)
            if found is not None:
                self.projections[block] = found

    def most_features(self) -> int:
        """Return the size of the largest fit at a gap, which is usually an MLP's neurons."""
        updates = [found.mlp[0] for found in self.projections.values()]
        return max(update.feature_count for update in updates)

    def _mlp(self, block: int) -> Mlp | None:
        if block not in self.projections:
            return None
        rows = [self._trial_ids]
        # Any state of the right shape shows how the block is wired.
        run = partial(self._runner.advance, rows, self._runner.embed(rows), block, block + 1)
        return find_mlp(self._runner.blocks[block], self.projections[block], run)

    def _gather(
        self,
        regression: Regression,
        update: WeightUpdate,
        pruned: ActivationCache,
        dense: ActivationCache,
    ) -> Regression:
        block = pruned.layer
        for rows, state, target in zip(pruned.batches, pruned.states, dense.states, strict=True):
            with update.recording() as call:
                output = self._runner.advance(rows, state, block, block + 1)
            regression.add(call.features, output, target, _importance(rows, call.features))
            del call  # before the next batch's features are made
        return regression

    def _fit_gap(self, pruned: ActivationCache, dense: ActivationCache, edits: Edits) -> None:
        """Update the MLP of the block at `pruned`, so that its output comes closer to `dense`."""
        for update in self.projections[pruned.layer].mlp:
            regression = _regression(update, pruned, GAP_RIDGE)
            _fold_in(update, self._gather(regression, update, pruned, dense), edits)

    def _pool_or_fit_gap(
        self,
        pruned: ActivationCache,
        dense: ActivationCache,
        edits: Edits,
        loss: Callable[[], float],
    ) -> bool:
        """Pool the gap's neurons if that gives a lower `loss` than a refit, and say if it did."""
        host = self._mlp(pruned.layer)
        in_the_gap = map(self._mlp, range(pruned.layer + 1, dense.layer))
        donors = [x for x in in_the_gap if host and x and x.parts == host.parts]
        if host is None or not donors:
            self._fit_gap(pruned, dense, edits)
            return False
        regression = Regression(pruned.tokens, POOL_RIDGE, may_be_dual=False)
        pool, keep_own = pooled_and_plain(
            host,
            strongest_guests(host, donors, pruned),
            partial(self._gather, regression, host.writer, pruned, dense),
        )
        losses = []
        for edit in (pool, keep_own):
            with Edits() as trial:
                edit(trial)
                losses.append(loss())
        pools = distributed.broadcast(losses[0] < losses[1])
        (pool if pools else keep_own)(edits)
        return pools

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
            regression = _regression(update, pruned, ATTENTION_RIDGE)
            for rows, state, target in zip(pruned.batches, pruned.states, targets, strict=True):
                with update.recording() as call:
                    self._runner.advance_to(update.module, rows, state, block)
                after = state.flatten(0, -2).to(call.update) + call.update
                regression.add(call.features, after, target, _importance(rows, call.features))
            _fold_in(update, regression, edits)

    def repair(
        self,
        removed: Collection[int],
        windows: Windows,
        edits: Edits,
        *,
        loss_without: Callable[[list[int]], float],
        progress: Progress = no_progress,
    ) -> Repaired:
        """Update the remaining blocks to make up for `removed`.

        `loss_without` gives the held-out loss without some blocks, which decides on pooling.
        """
        depth = self._runner.depth
        kept = [block for block in range(depth) if block not in removed]
        editable = [block for block in kept if block in self.projections]
        before_gaps = {block for block in editable if block + 1 in removed}
        after_a_gap = [block for block in editable if block > min(removed)]
        if any(self._mlp(block) for block in before_gaps):
            after_a_gap = [block for block in after_a_gap if block - 1 in removed]
        attentions = {block for block in after_a_gap if self.projections[block].attention}
        edited = sorted({*before_gaps, *attentions})
        repaired = Repaired(edited, pooled=[])
        if not edited:
            return repaired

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
                so_far = [each for each in removed if each < following]
                if self._pool_or_fit_gap(pruned, dense, edits, partial(loss_without, so_far)):
                    repaired.pooled.append(block)
            if has_accelerator(self._runner.model):
                edits.park()
            if block < edited[-1]:
                pruned.advance_to(block + 1)
            progress("repair", block + 1, edited[-1] + 1)
        return repaired
