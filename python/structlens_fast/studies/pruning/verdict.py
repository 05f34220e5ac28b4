"""Evaluate a pruned model against the dense one, on data that no search or repair saw."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np

from structlens_fast._types import JsonObject
from structlens_fast.feedback import notice
from structlens_fast.models.architecture import weight_count
from structlens_fast.models.generation import cache_bytes_per_token
from structlens_fast.models.loading import Loaded
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.types import Ids, Windows
from structlens_fast.stats import pooled_interval
from structlens_fast.studies.scoring.probes import PRACTISED, UNSEEN, ProbeItem, Probes
from structlens_fast.studies.scoring.task import item_logits, outcome_of, right_answers

_ITEMS_PER_TASK = 8
_TIMED_STEPS = 16
# An ability has collapsed if the dense model has this share right, and the pruned one under half.
_LEAST_ABILITY = 0.3
_COLLAPSE = 0.5


def _estimate(sums: list[float], counts: list[int]) -> list[float | None]:
    """Return the mean per token and its 95% interval over the items, with None for NaN."""
    interval = pooled_interval(np.array(sums, dtype=np.float64), np.array(counts))
    return [float(value) if np.isfinite(value) else None for value in interval]


def _share(sums: list[float], counts: list[int]) -> list[float | None]:
    return [None if x is None else min(max(x, 0.0), 1.0) for x in _estimate(sums, counts)]


def _perplexity(losses: list[float], counts: list[int]) -> list[float | None]:
    with np.errstate(over="ignore"):
        values = np.exp(np.array(_estimate(losses, counts), dtype=np.float64))
    return [float(value) if np.isfinite(value) else None for value in values]


def accuracy(predictor: Predictor, items: list[ProbeItem]) -> list[float | None]:
    right = [float(right_answers(item, item_logits(predictor, item))) for item in items]
    return _share(right, [len(item.scored) for item in items])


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
            "KL": _estimate([each.kl for each in outcomes], counts),
            "same top token": _share([each.agreeing for each in outcomes], counts),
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
