"""Evaluate a pruned model against the dense one, on data that no search or repair saw."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from structlens_fast._arrays import slices
from structlens_fast._types import Floats
from structlens_fast.data.texts import bundled_text
from structlens_fast.evaluation.generation import total_loss
from structlens_fast.evaluation.probes import PRACTISED, UNSEEN, ProbeItem, Probes
from structlens_fast.evaluation.recall import recall_rows
from structlens_fast.evaluation.task import item_logits, outcome_of, right_answers
from structlens_fast.feedback import Progress, notice
from structlens_fast.models.architecture import context_length, weight_count
from structlens_fast.models.loading import Loaded
from structlens_fast.models.options import PromptOptions
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.text.windows import all_windows
from structlens_fast.models.types import Ids, Windows
from structlens_fast.pruning.calibration import VERDICT_WINDOWS
from structlens_fast.pruning.record import FACTS_KL, RATIO, Estimate, Measures, Verdict, as_number
from structlens_fast.stats import ANY_VALUE, POSITIVE, SHARE, Range, pooled_interval, share_interval

ITEMS_PER_TASK = 24
_ITEMS_AT_ONCE = 8
_TIMED_STEPS = 16
# An ability has collapsed if the dense model has this share right, and the pruned one under half.
_LEAST_ABILITY = 0.3
_COLLAPSE = 0.5
# Whatever the calibration text is, one of these is unlike it. An edit would change every verdict.
_OTHER_TEXTS = {"a story": "story", "Python code": "code"}
OTHER_TEXT_TOKENS = 128
_MUCH_WORSE = 1.25  # times the perplexity ratio on the calibration's kind of text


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


def _for_json(interval: Iterable[Floats]) -> Estimate:
    """List an estimate and the ends of its 95% interval, with None for what is not finite."""
    return [as_number(float(value)) for value in interval]


def _estimate(sums: Sequence[float], counts: list[int], within: Range) -> Estimate:
    return _for_json(pooled_interval(np.array(sums), np.array(counts), within))


def _perplexity(losses: Sequence[float] | Floats, windows: Windows, within: Range) -> Estimate:
    """Turn each window's summed loss into a perplexity, or a difference of losses into a ratio."""
    counts = np.array([len(ids) - 1 for ids in windows])
    with np.errstate(over="ignore"):
        return _for_json(np.exp(pooled_interval(np.array(losses), counts, within)))


def _bundled_windows(loaded: Loaded, file: str) -> Windows:
    """Cut a bundled text into windows. A tokenizer that is not for such text may leave none."""
    tokens = min(OTHER_TEXT_TOKENS, context_length(loaded.model) or OTHER_TEXT_TOKENS)
    prompt_tokenizer = PromptTokenizer.of(loaded, PromptOptions(max_tokens=tokens))
    return all_windows(prompt_tokenizer, [bundled_text(file)])[:VERDICT_WINDOWS]


def _other_texts(loaded: Loaded) -> dict[str, Windows]:
    texts = {kind: _bundled_windows(loaded, file) for kind, file in _OTHER_TEXTS.items()}
    return {kind: windows for kind, windows in texts.items() if windows}


class KnownFacts:
    """What a dense model recalls in the bundled statements of fact, which no search or fit sees."""

    def __init__(self, dense: Loaded) -> None:
        self._recalled: list[tuple[ProbeItem, torch.Tensor]] = []
        for ids in _bundled_windows(dense, "facts"):
            item = ProbeItem.of_text(ids)
            logits = item_logits(dense.predictor, item)
            rows = recall_rows(item, logits)
            if rows:
                self._recalled.append((item.scoring_only(rows), logits[rows].cpu()))

    def estimates(self, predictor: Predictor) -> dict[str, Estimate]:
        """Measure a pruned model's KL on those tokens, if the dense model recalled any."""
        outcomes = [
            outcome_of(item, item_logits(predictor, item), dense) for item, dense in self._recalled
        ]
        counts = [each.tokens for each in outcomes]
        sums = [each.kl for each in outcomes]
        return {FACTS_KL: _estimate(sums, counts, POSITIVE)} if outcomes else {}


def has_collapsed(before: float, after: float) -> bool:
    """Tell whether an ability is lost, from the shares of a probe that are right."""
    return before >= _LEAST_ABILITY and after < _COLLAPSE * before


def accuracy(predictor: Predictor, items: list[ProbeItem]) -> Estimate:
    """Score a probe. Items of one shape share a forward pass."""
    by_shape = defaultdict(list)
    for item in items:
        by_shape[(len(item.ids), *item.scored)].append(item)
    right = []
    counts = []
    for (length, *scored), alike in by_shape.items():
        for run in slices(len(alike), _ITEMS_AT_ONCE):
            batch = predictor.read([item.ids for item in alike[run]], length - scored[0] + 1)
            for item, logits in zip(alike[run], batch.logits, strict=True):
                right.append(right_answers(item, logits[[at - scored[0] for at in scored]]))
                counts.append(len(scored))
    return _for_json(share_interval(np.array(right), np.array(counts)))


def verdict_items(probes: Probes, task: str) -> list[ProbeItem]:
    return probes.draw(task, ITEMS_PER_TASK, "verdict")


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
    progress: Progress

    def __post_init__(self) -> None:
        self.progress("measuring the dense model", 0, 1)
        self._text = [ProbeItem.of_text(ids) for ids in self.windows]
        tasks = {task: verdict_items(self.probes, task) for task in (*PRACTISED, UNSEEN)}
        self._tasks = {task: items for task, items in tasks.items() if items}
        predictor = self.loaded.predictor
        self._logits = [item_logits(predictor, item).cpu() for item in self._text]
        pairs = zip(self._text, self._logits, strict=True)
        self._losses = [outcome_of(item, logits, logits).loss for item, logits in pairs]
        self._other_texts = _other_texts(self.loaded)
        self._other_losses = self._losses_on_other_texts(predictor)
        self._facts = KnownFacts(self.loaded)
        self._dense = self._measure(predictor, self._losses)
        self._dense_speed = _tokens_per_second(predictor, self.windows[0])
        self.progress("measuring the dense model", 1, 1)

    def _losses_on_other_texts(self, predictor: Predictor) -> dict[str, Floats]:
        return {
            kind: np.array([total_loss(predictor, ids) for ids in windows])
            for kind, windows in self._other_texts.items()
        }

    def _ratios(self, predictor: Predictor, losses: list[float]) -> dict[str, Estimate]:
        """Compare perplexities window by window, which leaves out how hard each window is."""
        ratios = {RATIO: _perplexity(np.subtract(losses, self._losses), self.windows, ANY_VALUE)}
        for kind, found in self._losses_on_other_texts(predictor).items():
            excess = found - self._other_losses[kind]
            ratios[f"{RATIO} on {kind}"] = _perplexity(excess, self._other_texts[kind], ANY_VALUE)
        return ratios

    def _measure(self, predictor: Predictor, losses: list[float]) -> Measures:
        estimates = {"perplexity": _perplexity(losses, self.windows, POSITIVE)}
        for task, items in self._tasks.items():
            estimates[task] = accuracy(predictor, items)
        sizes: dict[str, int | None] = {"parameters": None, "bytes of weights": None}
        if not getattr(self.loaded.model, "is_quantized", False):
            parameters = weight_count(self.loaded.model)
            sizes["parameters"] = parameters
            sizes["bytes of weights"] = parameters * self.loaded.stored_dtype.itemsize
        sizes["bytes of KV cache per token"] = cache_bytes_per_token(predictor, self.windows[0])
        return Measures(estimates, sizes)

    def verdict(self) -> tuple[Verdict, dict[str, float]]:
        """Measure the pruned model. Return the reproducible measures, and the speeds apart."""
        self.progress("the verdict", 0, 1)
        predictor = Predictor(self.loaded.given)
        outcomes = [
            outcome_of(item, item_logits(predictor, item), dense)
            for item, dense in zip(self._text, self._logits, strict=True)
        ]
        counts = [each.tokens for each in outcomes]
        losses = [each.loss for each in outcomes]
        measured = self._measure(predictor, losses)
        estimates = {
            "KL": _estimate([each.kl for each in outcomes], counts, POSITIVE),
            **self._facts.estimates(predictor),
            "same top token": _estimate([each.agreeing for each in outcomes], counts, SHARE),
            **self._ratios(predictor, losses),
            **measured.estimates,
        }
        verdict = Verdict(
            text=self.text_is,
            tokens=sum(counts),
            dense=self._dense,
            pruned=Measures(estimates, measured.sizes),
            collapsed=self._collapsed(estimates),
            much_worse_on=self._much_worse_on(estimates),
        )
        speed = {
            "dense": self._dense_speed,
            "pruned": _tokens_per_second(predictor, self.windows[0]),
        }
        self.progress("the verdict", 1, 1)
        return verdict, speed

    def _much_worse_on(self, pruned: dict[str, Estimate]) -> list[str]:
        usual = pruned[RATIO][0]
        kinds = []
        for kind in self._other_texts:
            ratio = pruned[f"{RATIO} on {kind}"][0]
            if usual is not None and ratio is not None and ratio > _MUCH_WORSE * max(usual, 1):
                kinds.append(kind)
                notice(
                    f"the pruned model loses much more on {kind}: its perplexity is {ratio:.2f} "
                    f"times the dense model's there, and {usual:.2f} times on the verdict's main "
                    "text. If it will read such text, add some to the calibration"
                )
        return kinds

    def _collapsed(self, pruned: dict[str, Estimate]) -> list[str]:
        collapsed = []
        for task in self._tasks:
            before = self._dense.estimates[task][0] or 0
            after = pruned[task][0] or 0
            if has_collapsed(before, after):
                collapsed.append(task)
                notice(
                    f"the pruned model has lost an ability: {task} falls from {before:.0%} right "
                    f"to {after:.0%}. Remove fewer blocks, or other ones"
                )
        return collapsed
