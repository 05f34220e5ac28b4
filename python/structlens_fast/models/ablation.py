"""Greedy generation with each block skipped in turn, reusing the work of the blocks before it."""

from __future__ import annotations

import copy

import torch

from structlens_fast.models.predictor import Predictor, Step
from structlens_fast.models.probing import agree, holds, probe_rows
from structlens_fast.models.scoring import greedy
from structlens_fast.models.spans import Spans, overwritten
from structlens_fast.models.types import Ids


class Ablator:
    """Generates up to `new_tokens` with the whole model, and without each block."""

    def __init__(self, spans: Spans, predictor: Predictor, new_tokens: int) -> None:
        self._spans = spans
        self._predictor = predictor
        self._new_tokens = new_tokens
        self._needs_cache = new_tokens > 1 and predictor.caches_one
        may_join = self._needs_cache and spans.can_resume and predictor.switch is None
        self._joins_caches = may_join and holds(self._joining_is_exact)

    def read(self, ids: Ids) -> tuple[Step, list[torch.Tensor]]:
        """The dense model's pass over a prompt, and its layers."""
        dense, layers = self._read(ids, logit_rows=1)
        if layers[-1].shape != layers[0].shape:
            # Asked for one row of logits, Gemma 4 runs its last blocks on one token only.
            return self._read(ids, logit_rows=len(ids))
        return dense, layers

    def _read(self, ids: Ids, logit_rows: int) -> tuple[Step, list[torch.Tensor]]:
        layers: list[torch.Tensor] = []
        with self._spans.reader.watching(lambda _, states: layers.append(states.clone())):
            dense = self._predictor.read([ids], logit_rows, keep=self._needs_cache)
        return dense, layers

    def probabilities(self, start: Step) -> list[float]:
        """Of the tokens that are generated after `start`, whose cache this uses up."""
        return [choice.probability for choice in greedy(self._predictor, start, self._new_tokens)]

    def probabilities_without(self, block: int, dense: Step, state: torch.Tensor) -> list[float]:
        """`dense` and the block's input `state` are those of `read`."""
        if self._joins_caches:
            start = self._joined(block, dense, state)
        elif self._needs_cache:
            with overwritten(self._spans.blocks, [block]):
                start = self._predictor.read(dense.rows, 1, keep=True)
        else:
            with self._spans.resumed(block, state, [block]):
                start = self._predictor.read(dense.rows, 1)
        with overwritten(self._spans.blocks, [block]):
            return self.probabilities(start)

    def _joined(self, block: int, dense: Step, state: torch.Tensor) -> Step:
        """Runs only the later blocks. Up to the skipped one, the cache is the dense model's."""
        with self._spans.resumed(block, state, [block]):
            start = self._predictor.read(dense.rows, 1, keep=True)
        assert start.cache is not None
        assert dense.cache is not None
        start.cache.layers[: block + 1] = copy.deepcopy(dense.cache.layers[: block + 1])
        return start

    def _joining_is_exact(self) -> bool:
        *ids, following = probe_rows(self._spans.model)[0]
        dense, layers = self.read(ids)
        for block in range(self._spans.depth):
            start = self._joined(block, dense, layers[block])
            with overwritten(self._spans.blocks, [block]):
                found = self._predictor.extend(start, [[following]]).logits
                wanted = self._predictor.read([[*ids, following]], 1).logits
            if not agree(self._spans.model, found, wanted):
                return False
        return True
