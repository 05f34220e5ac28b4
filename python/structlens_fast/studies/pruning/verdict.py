"""Evaluate a pruned model against the dense one, on data that no search or repair saw."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from structlens_fast._types import Floats, JsonObject
from structlens_fast.feedback import notice
from structlens_fast.models.architecture import weight_count
from structlens_fast.models.generation import cache_bytes_per_token
from structlens_fast.models.loading import Loaded
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.types import Ids, Windows
from structlens_fast.stats import POSITIVE, SHARE, Range, pooled_interval, share_interval
from structlens_fast.studies.scoring.probes import PRACTISED, UNSEEN, ProbeItem, Probes
from structlens_fast.studies.scoring.task import item_logits, outcome_of, right_answers

_ITEMS_PER_TASK = 8
_TIMED_STEPS = 16
# An ability has collapsed if the dense model has this share right, and the pruned one under half.
_LEAST_ABILITY = 0.3
_COLLAPSE = 0.5


def _for_json(interval: Iterable[Floats]) -> list[float | None]:
    """List an estimate and the ends of its 95% interval, with None for what is not finite."""
    return [float(value) if np.isfinite(value) else None for value in interval]


def _estimate(sums: Sequence[float], counts: list[int], within: Range) -> list[float | None]:
    return _for_json(pooled_interval(np.array(sums), np.array(counts), within))


def _perplexity(losses: list[float], counts: list[int]) -> list[float | None]:
    with np.errstate(over="ignore"):
        return _for_json(np.exp(pooled_interval(np.array(losses), np.array(counts), POSITIVE)))


def accuracy(predictor: Predictor, items: list[ProbeItem]) -> list[float | None]:
    right = [right_answers(item, item_logits(predictor, item)) for item in items]
    counts = [len(item.scored) for item in items]
    return _for_json(share_interval(np.array(right), np.array(counts)))


def verdict_items(probes: Probes, task: str) -> list[ProbeItem]:
    return probes.draw(task, _ITEMS_PER_TASK, "verdict")


def _tokens_per_second(predictor: Predictor, prompt: Ids) -> float:
    """Time the generation of one row, by the median step."""
    step = predictor.read([prompt[:1]], 1, keep=True)
    seconds = []
    for token in prompt[1 : 1 + _TIMED_STEPS]:
        start = time.perf_counter()
        step = predictor.extend(step, [[token]])
        int(step.logits[0, -1].argmax())  # which waits for the device
        seconds.append(time.perf_counter() - start)
    return 1 / float(np.median(seconds))


@dataclass
class PruningEvaluator:
    """Measures the dense model when it is constructed, and the pruned one in `verdict`."""

    loaded: Loaded
    windows: Windows
    text_is: str
    probes: Probes

    def __post_init__(self) -> None:
        self._text = [ProbeItem.of_text(ids) for ids in self.windows]
        tasks = {task: verdict_items(self.probes, task) for task in (*PRACTISED, UNSEEN)}
        self._tasks = {task: items for task, items in tasks.items() if items}
        predictor = self.loaded.predictor
        self._logits = [item_logits(predictor, item).cpu() for item in self._text]
        pairs = zip(self._text, self._logits, strict=True)
        losses = [outcome_of(item, logits, logits).loss for item, logits in pairs]
        self._dense = self._measure(predictor, losses)
        self._dense_speed = _tokens_per_second(predictor, self.windows[0])

    def _measure(self, predictor: Predictor, losses: list[float]) -> JsonObject:
        parameters = weight_count(self.loaded.model)
        is_quantised = getattr(self.loaded.model, "is_quantized", False)
        return {
            "perplexity": _perplexity(losses, [len(item.scored) for item in self._text]),
            **{task: accuracy(predictor, items) for task, items in self._tasks.items()},
            "parameters": None if is_quantised else parameters,
            "bytes of weights": None
            if is_quantised
            else parameters * self.loaded.stored_dtype.itemsize,
            "bytes of KV cache per token": cache_bytes_per_token(predictor, self.windows[0]),
        }

    def verdict(self) -> tuple[JsonObject, dict[str, float]]:
        """Measure the pruned model. Return the reproducible measures, and the speeds apart."""
        predictor = Predictor(self.loaded.given)
        outcomes = [
            outcome_of(item, item_logits(predictor, item), dense)
            for item, dense in zip(self._text, self._logits, strict=True)
        ]
        counts = [each.tokens for each in outcomes]
        pruned = {
            "KL": _estimate([each.kl for each in outcomes], counts, POSITIVE),
            "same top token": _estimate([each.agreeing for each in outcomes], counts, SHARE),
            **self._measure(predictor, [each.loss for each in outcomes]),
        }
        verdict = {
            "text": self.text_is,
            "tokens": sum(counts),
            "dense": self._dense,
            "pruned": pruned,
            "collapsed": self._collapsed(pruned),
        }
        speed = {
            "dense": self._dense_speed,
            "pruned": _tokens_per_second(predictor, self.windows[0]),
        }
        return verdict, speed

    def _collapsed(self, pruned: JsonObject) -> list[str]:
        collapsed = []
        for task in self._tasks:
            before = self._dense[task][0]
            after = pruned[task][0]
            if before >= _LEAST_ABILITY and after < _COLLAPSE * before:
                collapsed.append(task)
                notice(
                    f"the pruned model has lost an ability: {task} falls from {before:.0%} right "
                    f"to {after:.0%}. Remove fewer blocks, or other ones"
                )
        return collapsed
