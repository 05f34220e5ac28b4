"""Greedy generation with each block skipped in turn, reusing the work of the blocks before it."""

from __future__ import annotations

import copy

import torch

from structlens_fast.models.generation import greedy
from structlens_fast.models.partial_forward import BlockRunner, overwritten
from structlens_fast.models.predictor import Predictor, Step
from structlens_fast.models.self_checks import agree, passes, trial_rows
from structlens_fast.models.types import Ids


class Ablator:
    """Generates up to `new_tokens` with the whole model, and without each block."""

    def __init__(self, runner: BlockRunner, predictor: Predictor, new_tokens: int) -> None:
        self._runner = runner
        self._predictor = predictor
        self._new_tokens = new_tokens
        self._needs_cache = new_tokens > 1 and predictor.caches_one
        may_join = self._needs_cache and runner.can_resume and predictor.switch is None
        self._joins_caches = may_join and passes(self._joining_is_exact)

    def read(self, ids: Ids) -> tuple[Step, list[torch.Tensor]]:
        """Run the dense model on a prompt. Return its step and its layers."""
        dense, layers = self._read(ids, logit_rows=1)
        if layers[-1].shape != layers[0].shape:
            # Asked for one row of logits, Gemma 4 runs its last blocks on one token only.
            return self._read(ids, logit_rows=len(ids))
        return dense, layers

    def _read(self, ids: Ids, logit_rows: int) -> tuple[Step, list[torch.Tensor]]:
        with self._runner.reader.recording() as layers:
            dense = self._predictor.read([ids], logit_rows, keep=self._needs_cache)
        return dense, layers

    def probabilities(self, start: Step) -> list[float]:
        """Generate greedily after `start`, and return each token's probability.

        This changes the cache of `start`.
        """
        return [choice.probability for choice in greedy(self._predictor, start, self._new_tokens)]

    def probabilities_without(self, block: int, dense: Step, state: torch.Tensor) -> list[float]:
        """Generate without `block`. `dense` and the block's input `state` come from `read`."""
        if self._joins_caches:
            start = self._joined(block, dense, state)
        elif self._needs_cache:
            with overwritten(self._runner.blocks, [block]):
                start = self._predictor.read(dense.rows, 1, keep=True)
        else:
            with self._runner.resumed(block, state, [block]):
                start = self._predictor.read(dense.rows, 1)
        with overwritten(self._runner.blocks, [block]):
            return self.probabilities(start)

    def _joined(self, block: int, dense: Step, state: torch.Tensor) -> Step:
        """Run only the blocks after `block`, and take the earlier blocks' cache from `dense`."""
        with self._runner.resumed(block, state, [block]):
            start = self._predictor.read(dense.rows, 1, keep=True)
        assert start.cache is not None
        assert dense.cache is not None
        start.cache.layers[: block + 1] = copy.deepcopy(dense.cache.layers[: block + 1])
        return start

    def _joining_is_exact(self) -> bool:
        *ids, following = trial_rows(self._runner.model)[0]
        dense, layers = self.read(ids)
        for block in range(self._runner.depth):
            start = self._joined(block, dense, layers[block])
            with overwritten(self._runner.blocks, [block]):
                found = self._predictor.extend(start, [[following]]).logits
                wanted = self._predictor.read([[*ids, following]], 1).logits
            if not agree(self._runner.model, found, wanted):
                return False
        return True
