"""Likelihoods and greedy decoding."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from structlens_fast._arrays import slices
from structlens_fast.models.predictor import Predictor, Step
from structlens_fast.models.types import Ids, Windows

LOGIT_ROWS = 256  # tokens whose logits are widened to float32 at once
_LOGITS_IN_A_CPU_CACHE = 2**18


class Choice(NamedTuple):
    token: int
    probability: float


def row_slices(logits: torch.Tensor) -> list[slice]:
    """Split the rows of `logits`. On a CPU, parts that fit its cache are several times faster."""
    rows = LOGIT_ROWS
    if logits.is_cpu:
        rows = min(
            rows, math.ceil(torch.get_num_threads() * _LOGITS_IN_A_CPU_CACHE / logits.shape[-1])
        )
    return slices(len(logits), rows)


def summed_loss(logits: torch.Tensor, targets: Ids) -> float:
    """Return the summed negative log likelihood of the targets."""
    wanted = torch.as_tensor(targets, device=logits.device)
    losses = [
        torch.nn.functional.cross_entropy(logits[rows].float(), wanted[rows], reduction="none")
        for rows in row_slices(logits)
    ]
    return float(torch.cat(losses).cpu().double().sum())


def token_kl(reference: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Return KL(reference || other) in nats, from log probabilities [..., vocabulary]."""
    # A token that the reference rules out counts for nothing.
    return torch.where(reference.isneginf(), 0, reference.exp() * (reference - other)).sum(-1)


def total_loss(predictor: Predictor, ids: Ids, scored: int | None = None) -> float:
    """Return the summed loss of the last `scored` tokens; by default all but the first."""
    return total_losses(predictor, [ids], scored)[0]


def total_losses(predictor: Predictor, rows: Windows, scored: int | None = None) -> list[float]:
    """Return `total_loss` for each of some equally long rows, in one forward pass."""
    if scored is None:
        scored = len(rows[0]) - 1
    logits = predictor.read(rows, scored + 1).logits
    return [summed_loss(row[:-1], ids[-scored:]) for row, ids in zip(logits, rows, strict=True)]


class PrefixReader:
    """Runs prompts that share a prefix, and reuses that prefix's cache where possible."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._prefix: Step | None = None

    def read(self, ids: Ids, shared: int) -> Step:
        """Return the logits after the first `shared` tokens, which other prompts may have too."""
        wanted = len(ids) - shared
        if shared < 1 or not self._predictor.cache_serves(shared, wanted):
            return self._predictor.read([ids], wanted)
        if self._prefix is None or self._prefix.rows != [ids[:shared]]:
            self._prefix = self._predictor.read([ids[:shared]], 1, keep=True)
        return self._predictor.extend(copy.deepcopy(self._prefix), [ids[shared:]])


def greedy(predictor: Predictor, start: Step, limit: int) -> Iterator[Choice]:
    """Yield up to `limit` greedy tokens after one row, the end-of-text token included."""
    ends = predictor.model.generation_config.eos_token_id
    if not isinstance(ends, list):
        ends = [ends]
    current = start
    for count in range(1, limit + 1):
        best = current.logits[0, -1].float().softmax(-1).max(-1)
        token = int(best.indices)
        yield Choice(token, float(best.values))
        if count == limit or token in ends:
            return
        current = predictor.extend(current, [[token]])
