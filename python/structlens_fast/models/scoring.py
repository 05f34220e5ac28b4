"""Likelihoods, greedy decoding and sampling, with the model's cache."""

from __future__ import annotations

import copy
import inspect
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from transformers import Cache

from structlens_fast._arrays import slices
from structlens_fast.feedback import Progress
from structlens_fast.models.capture import padded
from structlens_fast.models.types import Ids, Kwargs, Model, Windows

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_SAMPLING_BATCH = 32
_LOSS_ROWS = 256  # tokens whose logits are widened to float32 at once


@dataclass(frozen=True)
class Step:
    """The logits [..., tokens, vocabulary] of the last tokens read, and the cache to go on from."""

    logits: torch.Tensor
    cache: Cache | None


class Generated(NamedTuple):
    tokens: Ids
    probabilities: list[float]


def _step_batch(model: Model, rows: Windows, last: int, cache: Cache | None, keep: bool) -> Step:
    accepted = inspect.signature(model.forward).parameters
    options: Kwargs = {"use_cache": keep or cache is not None}
    if cache is not None:
        name = next((name for name in _CACHE_NAMES if name in accepted), "past_key_values")
        options[name] = cache
    if "logits_to_keep" in accepted:
        options["logits_to_keep"] = last
    output = model(input_ids=padded(model, rows)["input_ids"], **options)
    new_cache = next((value for key, value in output.items() if key in _CACHE_NAMES), None)
    return Step(output.logits[:, -last:], new_cache)


def step(
    model: Model, ids: Ids, last: int, cache: Cache | None = None, *, keep: bool = False
) -> Step:
    """Reads `ids` after `cache`, which it extends. `keep` starts a cache if there is none."""
    batch = _step_batch(model, [ids], last, cache, keep)
    return Step(batch.logits[0], batch.cache)


def summed_loss(logits: torch.Tensor, targets: Ids) -> float:
    """The targets' negative log likelihood."""
    wanted = torch.as_tensor(targets, device=logits.device)
    losses = [
        torch.nn.functional.cross_entropy(logits[rows].float(), wanted[rows], reduction="none")
        for rows in slices(len(targets), _LOSS_ROWS)
    ]
    return float(torch.cat(losses).cpu().double().sum())


def total_loss(model: Model, ids: Ids, scored: int | None = None) -> float:
    """Summed over the last `scored` tokens; by default all but the first."""
    if scored is None:
        scored = len(ids) - 1
    logits = step(model, ids, scored + 1).logits
    return summed_loss(logits[:-1], ids[-scored:])


class PrefixReader:
    """Reads prompts that share a start, running that start once."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._prefix: Ids = []
        self._cache: Cache | None = None

    def logits(self, ids: Ids, shared: int) -> torch.Tensor:
        """The logits at each token after the first `shared`."""
        wanted = len(ids) - shared
        # Recurrent blocks are silently wrong on several tokens after a cache.
        if shared < 1 or getattr(self._model, "_is_stateful", False):
            return step(self._model, ids, wanted).logits
        if ids[:shared] != self._prefix:
            self._cache = step(self._model, ids[:shared], 1, keep=True).cache
            self._prefix = ids[:shared]
        return step(self._model, ids[shared:], wanted, copy.deepcopy(self._cache)).logits


def greedy(model: Model, start: Step, limit: int) -> Generated:
    """Up to `limit` tokens, the end-of-text token included, and their probabilities."""
    ends = model.generation_config.eos_token_id
    if not isinstance(ends, list):
        ends = [ends]
    generated = Generated([], [])
    current = start
    while True:
        best = current.logits[-1].float().softmax(-1).max(-1)
        token = int(best.indices)
        generated.tokens.append(token)
        generated.probabilities.append(float(best.values))
        if len(generated.tokens) == limit or token in ends:
            return generated
        current = step(model, [token], 1, current.cache)


def _draw_tokens(logits: torch.Tensor, uniform: torch.Tensor) -> Ids:
    """For each row, the token at which the cumulative probability passes `uniform`."""
    cumulative = logits.float().softmax(-1).cumsum(-1)
    thresholds = uniform[:, None].to(cumulative) * cumulative[:, -1:]
    return torch.count_nonzero(cumulative < thresholds, dim=-1).tolist()


def sampled_continuations(
    model: Model, starts: Windows, length: int, seed: int, progress: Progress
) -> list[Ids]:
    """Each of the equally long `starts`, followed by `length` tokens drawn at temperature 1."""
    rows = [list(start) for start in starts]
    uniform = torch.from_numpy(np.random.default_rng(seed).random((len(rows), length), np.float32))
    batches = slices(len(rows), _SAMPLING_BATCH)
    for done, batch in enumerate(batches):
        unread = rows[batch]
        cache = None
        for at in range(length):
            current = _step_batch(model, unread, 1, cache, keep=True)
            cache = current.cache
            tokens = _draw_tokens(current.logits[:, -1], uniform[batch, at])
            unread = [[token] for token in tokens]
            for row, token in zip(rows[batch], tokens, strict=True):
                row.append(token)
            progress("the model's own text", done * length + at + 1, len(batches) * length)
    return rows
