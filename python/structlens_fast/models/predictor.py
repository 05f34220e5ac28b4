"""Next-token logits, from the model's cache wherever that matches a plain forward pass."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from transformers import Cache

from structlens_fast.models.architecture import entry_point, unwrap, window_sizes
from structlens_fast.models.edits import evaluating
from structlens_fast.models.forward import accepts, padded, plain_options
from structlens_fast.models.self_checks import (
    Unsupported,
    agree,
    clearly_differ,
    difference,
    passes,
    rotary_switch,
    rounding,
    tolerance,
    trial_rows,
    unsupported_on_error,
)
from structlens_fast.models.types import Ids, Windows

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
# In half precision, rounding could hide a cache that forgets. So a cache's error must also be
# small beside what other earlier tokens would change.
_SHARE_OF_CONTEXT_EFFECT = 0.25
_ROUNDING_TO_SPARE = 4


@dataclass(frozen=True)
class Step:
    """The `rows` read so far, the logits of their last tokens, and the cache to continue from."""

    rows: Windows
    logits: torch.Tensor  # [rows, tokens, vocabulary]
    cache: Cache | None


def _reordered(cache: Cache | None, rows: list[int]) -> Cache | None:
    if cache is not None:
        cache.reorder_cache(cast(torch.LongTensor, torch.tensor(rows)))
    return cache


class Predictor:
    """Computes logits for rows of tokens, from the start or after an earlier step."""

    def __init__(self, given: torch.nn.Module) -> None:
        self.model = unwrap(given)
        self._entry = entry_point(given)
        self._rows = trial_rows(self.model)
        self._split = len(self._rows[0]) // 2
        # The trials are too short to pass a sliding window, so the real texts serve for that.
        # For each window: by how many tokens a text may pass it before the cache is checked again.
        self._trusted_excess = dict.fromkeys(window_sizes(self.model), 0)
        self._longest_cached: float = math.inf

    def check_causal(self) -> None:
        """Refuse a model whose predictions depend on later tokens."""
        with evaluating(self._entry), unsupported_on_error(self.model, "on a few tokens of text"):
            wanted = self._plain_logits[:, : self._split]
            found = self._trial_logits(self._rows, trial_rows(self.model, seed=1))
        if clearly_differ(self.model, found[:, : self._split], wanted):
            raise Unsupported(self.model, "its predictions depend on later tokens")

    def _trial_logits(self, starts: Windows, ends: Windows) -> torch.Tensor:
        rows = [a[: self._split] + b[self._split :] for a, b in zip(starts, ends, strict=True)]
        return self._call(rows, len(rows[0]), None, keep=False).logits

    @cached_property
    def _plain_logits(self) -> torch.Tensor:
        return self._trial_logits(self._rows, self._rows)

    @cached_property
    def _cache_tolerance(self) -> float:
        other = self._trial_logits(trial_rows(self.model, seed=1), self._rows)
        effect = difference(other[:, self._split :], self._plain_logits[:, self._split :])
        return min(rounding(self.model), _SHARE_OF_CONTEXT_EFFECT * effect)

    def _cache_error(self, at_once: int) -> float:
        start = [row[: self._split] for row in self._rows]
        cache = copy.deepcopy(self._call(start, 1, None, keep=True).cache)
        stop = self._split + 2 * at_once
        logits = []
        for first in range(self._split, stop, at_once):
            if cache is None:
                return torch.inf
            current = self._call([r[first : first + at_once] for r in self._rows], at_once, cache)
            logits.append(current.logits)
            cache = current.cache
        return difference(torch.cat(logits, dim=1), self._plain_logits[:, self._split : stop])

    def _cache_is_exact(self, at_once: int) -> bool:
        return self._cache_error(at_once) <= self._cache_tolerance

    def runs_on_its_cache(self) -> bool:
        """Check the cache like `caches_one`, but loosely enough that rounding never fails it."""
        loose = tolerance(self.model)
        with evaluating(self._entry):
            return passes(lambda: self._cache_error(at_once=1) <= _ROUNDING_TO_SPARE * loose)

    @cached_property
    def caches_one(self) -> bool:
        """Whether one token after a cache gets the logits of a plain pass."""
        with evaluating(self._entry):
            return passes(lambda: self._cache_is_exact(at_once=1))

    @cached_property
    def caches_several(self) -> bool:
        """Whether the cache is also right for several tokens at once.

        Recurrent blocks often fail.
        """
        with evaluating(self._entry):
            return self.caches_one and passes(lambda: self._cache_is_exact(at_once=2))

    @cached_property
    def can_branch(self) -> bool:
        """Whether the cache's rows can be reordered and repeated, as for a beam search."""

        def is_exact() -> bool:
            parents = [1, 0, 1]
            start = self.read([row[: self._split] for row in self._rows], 1, keep=True)
            tokens = [self._rows[row][self._split : self._split + 1] for row in parents]
            found = self._call(tokens, 1, _reordered(start.cache, parents)).logits
            wanted = self._plain_logits[parents, self._split : self._split + 1]
            return difference(found, wanted) <= self._cache_tolerance

        with evaluating(self._entry):
            return self.caches_one and passes(is_exact)

    @cached_property
    def switch(self) -> int | None:
        """The length at which positions are rescaled, so that a cache goes stale."""
        with evaluating(self._entry):
            return rotary_switch(self.model)

    def cache_serves(self, cached: int, added: int) -> bool:
        """Tell whether `added` tokens can be run on a cache of `cached` tokens."""
        if not (self.caches_one if added == 1 else self.caches_several):
            return False
        if cached + added > self._longest_cached:
            return False
        if self.switch is None:
            return True
        return self.switch > 0 and not cached <= self.switch < cached + added

    def _call(self, rows: Windows, last: int, cache: Cache | None, keep: bool = True) -> Step:
        options = plain_options(self.model)
        if keep:
            options["use_cache"] = True
        if cache is not None:
            names = [name for name in _CACHE_NAMES if accepts(self.model, name)]
            options[names[0] if names else "past_key_values"] = cache
        if accepts(self.model, "logits_to_keep"):
            options["logits_to_keep"] = last
        inputs = padded(self.model, rows)
        if self._entry is self.model or cache is not None:  # prefix tuning alone needs a mask
            del inputs["attention_mask"]
        output = self._entry(**inputs, **options)
        caches = [value for name, value in output.items() if name in _CACHE_NAMES]
        return Step(rows, output.logits[:, -last:], caches[0] if caches and keep else None)

    def read(self, rows: Windows, last: int, *, keep: bool = False) -> Step:
        """Compute the logits of each row's `last` tokens. `keep` keeps the cache, for `extend`."""
        return self._call(rows, last, None, keep and self.caches_one)

    def branch(self, earlier: Step, parents: list[int]) -> Step:
        """Return a step with these rows of an earlier one, whose cache it takes over."""
        cache = _reordered(earlier.cache, parents) if self.can_branch else None
        return Step([earlier.rows[row] for row in parents], earlier.logits[parents], cache)

    def extend(self, earlier: Step, tokens: Windows) -> Step:
        """Compute the logits of `tokens` after an earlier step. This changes that step's cache."""
        rows: list[Ids] = [old + new for old, new in zip(earlier.rows, tokens, strict=True)]
        added = len(tokens[0])
        if earlier.cache is None or not self.cache_serves(len(earlier.rows[0]), added):
            return self.read(rows, added, keep=True)
        later = self._call(tokens, added, earlier.cache)
        return self._checked(Step(rows, later.logits, later.cache))

    def _checked(self, step: Step) -> Step:
        """Check a cached step against a plain pass, whenever its excess over a window doubles."""
        length = len(step.rows[0])
        passed = [size for size, most in self._trusted_excess.items() if length - size > most]
        if not passed:
            return step
        plain = self.read(step.rows, step.logits.shape[1])
        if not agree(self.model, step.logits, plain.logits):
            self._longest_cached = min(passed)
            return plain
        for size in passed:
            self._trusted_excess[size] = 2 * (length - size)
        return step
