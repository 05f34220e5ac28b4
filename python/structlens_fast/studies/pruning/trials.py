"""Measures how far a model without some blocks departs from the dense one, after a quick repair."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from structlens_fast.feedback import Progress, no_progress
from structlens_fast.models.edits import Edits
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.spans import Spans
from structlens_fast.models.types import Windows
from structlens_fast.studies.pruning.cursor import Cursor
from structlens_fast.studies.pruning.repair import Repairer
from structlens_fast.studies.scoring.outcomes import Outcome, item_logits, outcome_of
from structlens_fast.studies.scoring.probes import Item

# A lost ability costs several nats on the probes, and a block about a tenth of one on text. At this
# weight, a collapse outweighs any one choice of block, and a slight weakening does not.
PROBE_WEIGHT = 0.15


class Score(NamedTuple):
    """Per token: the loss on the calibration text, and the KL on all text and on the probes."""

    loss: float
    kl: float
    probe_kl: float

    @property
    def cost(self) -> float:
        return self.kl + PROBE_WEIGHT * self.probe_kl


class Mix(NamedTuple):
    """The quick repair sees only `fit`, and the scores only the others."""

    fit: Windows
    text: list[Item]
    own_text: list[Item]
    probes: list[Item]

    @property
    def measured(self) -> list[Item]:
        return [*self.text, *self.own_text, *self.probes]


def _per_token(sums: Sequence[float], outcomes: Sequence[Outcome]) -> float:
    """Infinite in place of NaN."""
    mean = sum(sums) / max(sum(each.tokens for each in outcomes), 1)
    return mean if math.isfinite(mean) else math.inf


class _Dense(NamedTuple):
    """Every layer of the windows to fit on, and the logits and layer 0 of the items to measure."""

    fit: list[Cursor]
    logits: list[torch.Tensor]
    measured: Cursor


@dataclass
class Trials:
    """The model must be dense between calls."""

    spans: Spans
    predictor: Predictor
    repairer: Repairer | None
    mix: Mix

    @cached_property
    def _dense(self) -> _Dense:
        layers = [Cursor.at_start(self.spans, self.mix.fit if self.repairer else [])]
        for layer in range(1, self.spans.depth + 1):
            layers.append(layers[-1].copy())
            layers[-1].advance_to(layer)
        alone: list[Windows] = [[item.ids] for item in self.mix.measured]
        measured = Cursor(self.spans, alone, [self.spans.embed(rows) for rows in alone], layer=0)
        logits = [item_logits(self.predictor, item) for item in self.mix.measured]
        return _Dense(layers, logits, measured)

    def _kept(self, removed: Collection[int]) -> list[int]:
        """With the depth at the end, as the block after the last."""
        return [block for block in range(self.spans.depth + 1) if block not in removed]

    def _fit_gap(self, at: Cursor, following: int, edits: Edits) -> None:
        if self.repairer and at.layer in self.repairer.projections and following > at.layer + 1:
            self.repairer.fit_gap(at, self._dense.fit[following], edits)

    def _repair_gaps(self, removed: Collection[int], edits: Edits) -> None:
        cursor = self._dense.fit[0].copy()
        for block, following in itertools.pairwise(self._kept(removed)):
            if following > block + 1:
                cursor.advance_without(block, removed)
                self._fit_gap(cursor, following, edits)

    def _measure(self, at: Cursor, removed: Collection[int]) -> Score:
        outcomes = []
        for item, state, dense in zip(
            self.mix.measured, at.states, self._dense.logits, strict=True
        ):
            with self.spans.resumed(at.layer, state, removed):
                outcomes.append(outcome_of(item, item_logits(self.predictor, item), dense))
        text = outcomes[: len(self.mix.text)]
        all_text = outcomes[: len(text) + len(self.mix.own_text)]
        probes = outcomes[len(all_text) :]
        return Score(
            loss=_per_token([each.loss for each in text], text),
            kl=_per_token([each.kl for each in all_text], all_text),
            probe_kl=_per_token([each.kl for each in probes], probes),
        )

    def score(self, removed: Collection[int]) -> Score:
        with Edits() as edits:
            self._repair_gaps(removed, edits)
            return self._measure(self._dense.measured, removed)

    def with_one_more(
        self, removed: Collection[int], blocks: Sequence[int], progress: Progress = no_progress
    ) -> list[Score]:
        """For each of the ascending `blocks`, in one sweep. Only its own gap is fitted anew."""
        kept = self._kept(removed)
        fit = self._dense.fit[0].copy()
        measured = self._dense.measured.copy()
        scores = []
        with Edits() as edits:
            self._repair_gaps(removed, edits)
            for block in blocks:
                place = kept.index(block)
                with Edits() as trial:
                    if place > 0:
                        fit.advance_without(kept[place - 1], removed)
                        measured.advance_without(kept[place - 1], removed)
                        self._fit_gap(fit, kept[place + 1], trial)
                    scores.append(self._measure(measured, {*removed, block}))
                progress("blocks tried", len(scores), len(blocks))
        return scores
