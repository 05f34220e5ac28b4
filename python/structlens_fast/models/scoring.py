"""Likelihoods, greedy decoding and sampling, with the model's cache."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from structlens_fast.feedback import Progress
from structlens_fast.models.tokens import padded

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_SAMPLING_BATCH = 32


@dataclass(frozen=True)
class Step:
    """The logits [tokens, vocabulary] of the last tokens read, and the cache to go on from."""

    logits: torch.Tensor
    cache: Any


def _read(
    model: Any, rows: Sequence[Sequence[int]], last: int, cache: Any, keep: bool
) -> tuple[torch.Tensor, Any]:
    accepted = inspect.signature(model.forward).parameters
    name = next((name for name in _CACHE_NAMES if name in accepted), "past_key_values")
    output = model(
        input_ids=padded(model, rows)["input_ids"],
        use_cache=keep or cache is not None,
        **({} if cache is None else {name: cache}),
        **({"logits_to_keep": last} if "logits_to_keep" in accepted else {}),
    )
    kept = next((value for key, value in output.items() if key in _CACHE_NAMES), None)
    return output.logits[:, -last:], kept


def step(
    model: Any, ids: Sequence[int], last: int, cache: Any = None, *, keep: bool = False
) -> Step:
    """Reads `ids` after `cache`, which it extends. `keep` starts a cache if there is none."""
    logits, kept = _read(model, [ids], last, cache, keep)
    return Step(logits[0], kept)


def losses(logits: torch.Tensor, targets: Sequence[int]) -> torch.Tensor:
    """Each target's negative log likelihood."""
    wanted = torch.as_tensor(targets, device=logits.device)
    pieces = zip(logits.split(256), wanted.split(256), strict=True)
    loss = torch.nn.functional.cross_entropy
    return torch.cat([loss(rows.float(), ids, reduction="none") for rows, ids in pieces])


def total_loss(model: Any, ids: Sequence[int], scored: int | None = None) -> float:
    """Summed over the last `scored` tokens; by default all but the first."""
    scored = len(ids) - 1 if scored is None else scored
    return float(losses(step(model, ids, scored + 1).logits[:-1], ids[-scored:]).double().sum())


class PrefixReader:
    """Reads prompts that share a start, running that start once."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._prefix: Sequence[int] = ()
        self._cache: Any = None

    def logits(self, ids: Sequence[int], shared: int) -> torch.Tensor:
        """The logits at each token after the first `shared`."""
        # Recurrent blocks are silently wrong on several tokens after a cache.
        if shared < 1 or getattr(self.model, "_is_stateful", False):
            return step(self.model, ids, len(ids) - shared).logits
        if ids[:shared] != self._prefix:
            self._prefix, self._cache = (
                ids[:shared],
                step(self.model, ids[:shared], 1, keep=True).cache,
            )
        return step(self.model, ids[shared:], len(ids) - shared, copy.deepcopy(self._cache)).logits


def greedy(model: Any, start: Step, limit: int) -> tuple[list[int], list[float]]:
    """Up to `limit` tokens, the end-of-text token included, and their probabilities."""
    ends = model.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]
    tokens, probabilities = [], []
    while True:
        probability, token = start.logits[-1].float().softmax(-1).max(-1)
        tokens.append(int(token))
        probabilities.append(float(probability))
        if len(tokens) == limit or tokens[-1] in ends:
            return tokens, probabilities
        start = step(model, tokens[-1:], 1, start.cache)


def sampled_continuations(
    model: Any, starts: Sequence[list[int]], length: int, seed: int, progress: Progress
) -> list[list[int]]:
    """Each of the equally long `starts`, followed by `length` tokens drawn at temperature 1."""
    rows = [list(start) for start in starts]
    draws = torch.from_numpy(np.random.default_rng(seed).random((len(rows), length), np.float32))
    firsts = range(0, len(rows), _SAMPLING_BATCH)
    for done, first in enumerate(firsts):
        batch = slice(first, first + _SAMPLING_BATCH)
        unread, cache = rows[batch], None
        for at in range(length):
            logits, cache = _read(model, unread, 1, cache, keep=True)
            shares = logits[:, -1].float().softmax(-1).cumsum(-1)
            drawn = draws[batch, at, None].to(shares) * shares[:, -1:]
            unread = (shares < drawn).sum(-1, keepdim=True).tolist()
            for row, token in zip(rows[batch], unread, strict=True):
                row += token
            progress("the model's own text", done * length + at + 1, len(firsts) * length)
    return rows
