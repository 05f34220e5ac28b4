"""Greedy generation with each block skipped in turn, reusing the work of the blocks before it."""

from __future__ import annotations

import copy

import torch

from structlens_fast.models.capture import collecting
from structlens_fast.models.scoring import Step, greedy, step
from structlens_fast.models.spans import Spans
from structlens_fast.models.types import Ids


class Ablation:
    """One prompt's dense pass, from which the passes without a block start.

    Attributes
    ----------
    layers : list of tensors, shape [1, tokens, width]
    """

    def __init__(self, spans: Spans, ids: Ids, new_tokens: int) -> None:
        self._spans = spans
        self._model = spans.model
        self._ids = ids
        self._new_tokens = new_tokens
        self._dense, self.layers = self._dense_pass(logit_rows=1)
        if self.layers[-1].shape != self.layers[0].shape:
            # Asked for one row of logits, Gemma 4 runs its last blocks on one token only.
            self._dense, self.layers = self._dense_pass(logit_rows=len(ids))
        # A resumed pass needs all of Gemma 3n's streams, where `layers` has the active one.
        self._inputs = spans.all_layers(ids) if spans.has_streams else self.layers

    def _dense_pass(self, logit_rows: int) -> tuple[Step, list[torch.Tensor]]:
        with collecting(self._model) as layers:
            dense = step(self._model, self._ids, logit_rows, keep=self._new_tokens > 1)
        return dense, layers

    def dense_probabilities(self) -> list[float]:
        """The probabilities of the tokens that the whole model generates."""
        return greedy(self._model, copy.deepcopy(self._dense), self._new_tokens).probabilities

    def probabilities_without(self, block: int) -> list[float]:
        start = self._read_prompt_without(block)
        with self._spans.overwritten([block]):
            return greedy(self._model, start, self._new_tokens).probabilities

    def _read_prompt_without(self, block: int) -> Step:
        spans = self._spans
        if self._new_tokens == 1:
            with spans.resumed(block, self._inputs[block], [block]):
                return step(self._model, self._ids, 1)
        dense_layers = getattr(self._dense.cache, "layers", None)
        if dense_layers is None or spans.must_run or getattr(self._model, "_is_stateful", False):
            with spans.overwritten([block]):
                return step(self._model, self._ids, 1, keep=True)
        with spans.resumed(block, self._inputs[block], [block]):
            start = step(self._model, self._ids, 1, keep=True)
        # Up to the skipped block, the keys and values are the dense model's.
        assert start.cache is not None
        start.cache.layers[: block + 1] = copy.deepcopy(dense_layers[: block + 1])
        return start
