"""Likelihoods, greedy decoding and sampling."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from structlens_fast._arrays import slices
from structlens_fast.feedback import Progress
from structlens_fast.models.predictor import Predictor, Step
from structlens_fast.models.types import Ids, Windows

OWN_TEXT = "the model's own text"
SAMPLING_BATCH = 40
_LOSS_ROWS = 256  # tokens whose logits are widened to float32 at once


class Choice(NamedTuple):
    token: int
    probability: float


def summed_loss(logits: torch.Tensor, targets: Ids) -> float:
    """Return the summed negative log likelihood of the targets."""
    wanted = torch.as_tensor(targets, device=logits.device)
    losses = [
        torch.nn.functional.cross_entropy(logits[rows].float(), wanted[rows], reduction="none")
        for rows in slices(len(targets), _LOSS_ROWS)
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


def _draw_tokens(logits: torch.Tensor, uniform: torch.Tensor) -> Ids:
    """Pick for each row the token at which the cumulative probability passes `uniform`."""
    cumulative = logits.float().softmax(-1).cumsum(-1)
    thresholds = uniform[:, None].to(cumulative) * cumulative[:, -1:]
    return torch.count_nonzero(cumulative < thresholds, dim=-1).tolist()


def _sampling_batches(starts: Windows) -> Iterator[list[int]]:
    """Group the indices of starts that are equally long."""
    by_length = sorted(range(len(starts)), key=lambda index: len(starts[index]))
    for _, group in itertools.groupby(by_length, key=lambda index: len(starts[index])):
        indices = list(group)
        yield from (indices[batch] for batch in slices(len(indices), SAMPLING_BATCH))


def sampled_continuations(
    predictor: Predictor, starts: Windows, length: int, seed: int, progress: Progress
) -> list[Ids]:
    """Continue each of the `starts` by `length` tokens, at temperature 1."""
    uniform = np.random.default_rng(seed).random((len(starts), length), np.float32)
    batches = list(_sampling_batches(starts))
    rows: dict[int, Ids] = {}
    for done, batch in enumerate(batches):
        current = predictor.read([starts[index] for index in batch], 1, keep=True)
        for at in range(length):
            tokens = _draw_tokens(current.logits[:, -1], torch.from_numpy(uniform[batch, at]))
            current = predictor.extend(current, [[token] for token in tokens])
            progress(OWN_TEXT, done * length + at + 1, len(batches) * length)
        rows.update(zip(batch, current.rows, strict=True))
    return [rows[index] for index in range(len(starts))]


def cache_bytes_per_token(predictor: Predictor, ids: Ids) -> int | None:
    """Measure how much the KV cache grows per token. Return None without such a cache."""
    sizes = []
    for length in (1, 2):
        layers = getattr(predictor.read([ids[:length]], 1, keep=True).cache, "layers", None)
        if layers is None:
            return None
        parts = [getattr(layer, name, None) for layer in layers for name in ("keys", "values")]
        sizes.append(sum(part.nbytes for part in parts if isinstance(part, torch.Tensor)))
    return sizes[1] - sizes[0]
