"""Score a candidate set of blocks by the KL divergence that removing it causes."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from structlens_fast.evaluation.partial_forward import BlockRunner, StandIn
from structlens_fast.evaluation.probes import ProbeItem, Probes
from structlens_fast.evaluation.recall import outcome_at, recall_rows
from structlens_fast.evaluation.task import Outcome, item_logits, outcome_of
from structlens_fast.feedback import Progress
from structlens_fast.models.edits import Edits
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.types import Windows
from structlens_fast.pruning.activation_cache import ActivationCache
from structlens_fast.pruning.calibration import Calibration

# A lost ability costs several nats on the probes, and a block about a tenth of one on text. At this
# weight, a collapse outweighs any one choice of block, and a slight weakening does not.
PROBE_WEIGHT = 0.15
# The search repeats its measurements many times, so it takes few and short windows.
SEARCH_TOKENS = 256
_MEASURED_WINDOWS = 5
_MEASURED_OWN_WINDOWS = 8
_TRIAL_WINDOWS = 12
_TRIAL_OWN_WINDOWS = 24
_TRIAL_PROBES = 2  # of each task


class CandidateScore(NamedTuple):
    """The loss on calibration text, and the KL on all text, the probes and the recall tokens."""

    loss: float
    kl: float
    probe_kl: float
    recall_kl: float

    @property
    def cost(self) -> float:
        return self.kl + self.recall_kl + PROBE_WEIGHT * self.probe_kl


class SearchData(NamedTuple):
    """The items that candidates are scored on."""

    text: list[ProbeItem]
    own_text: list[ProbeItem]
    probes: list[ProbeItem]

    @classmethod
    def of(cls, calibration: Calibration, own_text: Windows, probes: Probes) -> SearchData:
        held_out = calibration.held_out[:_MEASURED_WINDOWS]
        return cls(
            text=[ProbeItem.of_text(ids[:SEARCH_TOKENS]) for ids in held_out],
            own_text=[ProbeItem.of_text(ids) for ids in own_text[:_MEASURED_OWN_WINDOWS]],
            probes=probes.practice(1, "search"),
        )

    @property
    def items(self) -> list[ProbeItem]:
        return [*self.text, *self.own_text, *self.probes]


def trial_windows(calibration: Calibration, own_text: Windows, probes: Probes) -> Windows:
    """Return the part of the repair's windows on which stand-ins and trial repairs are fitted."""
    text = [ids[:SEARCH_TOKENS] for ids in calibration.fit[:_TRIAL_WINDOWS]]
    practice = [item.ids for item in probes.practice(_TRIAL_PROBES, "repair")]
    return [*text, *own_text[_MEASURED_OWN_WINDOWS:][:_TRIAL_OWN_WINDOWS], *practice]


def _per_token(sums: Sequence[float], outcomes: Sequence[Outcome]) -> float:
    """Return the mean per token, or infinity in place of NaN."""
    mean = sum(sums) / max(sum(each.tokens for each in outcomes), 1)
    return mean if math.isfinite(mean) else math.inf


def _mean_kl(outcomes: Sequence[Outcome]) -> float:
    return _per_token([each.kl for each in outcomes], outcomes)


@dataclass
class CandidateScorer:
    """Scores sets of blocks. The model must be dense between calls.

    `repair` makes up for the loss of some blocks, through some edits. `stand_ins` has a quick
    estimate of that for each block, or is empty if there will be no repair.
    """

    runner: BlockRunner
    predictor: Predictor
    data: SearchData
    repair: Callable[[list[int], Edits], None]
    stand_ins: Sequence[StandIn] = ()

    @cached_property
    def _dense(self) -> list[tuple[torch.Tensor, list[int]]]:
        """Each item's logits in the dense model, and their recall rows."""
        logits = [(item, item_logits(self.predictor, item)) for item in self.data.items]
        return [(dense, recall_rows(item, dense)) for item, dense in logits]

    def _start(self) -> ActivationCache:
        return ActivationCache.one_by_one(self.runner, [item.ids for item in self.data.items])

    def _leaving_out(self, blocks: Collection[int]) -> AbstractContextManager[None]:
        if self.stand_ins:
            return self.runner.replaced({block: self.stand_ins[block] for block in blocks})
        return self.runner.resumed(skip=blocks)

    def _measure(self, at: ActivationCache, removed: Collection[int] = ()) -> CandidateScore:
        outcomes = []
        recalled = []
        for item, state, (dense, rows) in zip(self.data.items, at.states, self._dense, strict=True):
            with self.runner.resumed(at.layer, state, removed):
                logits = item_logits(self.predictor, item)
            outcomes.append(outcome_of(item, logits, dense))
            recalled.append(outcome_at(rows, item, logits, dense))
        text = outcomes[: len(self.data.text)]
        texts = len(text) + len(self.data.own_text)
        return CandidateScore(
            loss=_per_token([each.loss for each in text], text),
            kl=_mean_kl(outcomes[:texts]),
            probe_kl=_mean_kl(outcomes[texts:]),
            recall_kl=_mean_kl(recalled[:texts]),
        )

    def repaired_score(self, removed: Collection[int]) -> CandidateScore:
        _ = self._dense  # measured before the weights change
        with Edits() as edits:
            self.repair(sorted(removed), edits)
            return self._measure(self._start(), removed)

    def with_one_more(
        self, removed: Collection[int], blocks: Sequence[int], progress: Progress
    ) -> list[CandidateScore]:
        """Score `removed` plus each of the ascending `blocks`, with stand-ins for the repair."""
        _ = self._dense  # measured before any block is left out
        cache = self._start()
        scores = []
        for block in blocks:
            with self._leaving_out({*removed, block}):
                cache.advance_to(block)
                scores.append(self._measure(cache))
            progress("blocks tried", len(scores), len(blocks))
        return scores
