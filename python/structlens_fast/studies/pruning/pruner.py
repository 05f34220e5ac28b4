"""Carries out plans on one model, and shares its measurements between them."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from structlens_fast._types import Floats, JsonObject
from structlens_fast.feedback import notice
from structlens_fast.layers.metrics import METRIC_BY_NAME, METRICS
from structlens_fast.models.anatomy import refuse_encoder_decoder, shared_key_producers
from structlens_fast.models.edits import Edits
from structlens_fast.models.loading import Loaded
from structlens_fast.models.removal import Removal
from structlens_fast.models.spans import Spans
from structlens_fast.models.types import Windows
from structlens_fast.models.wrappers import refuse_adapters
from structlens_fast.runs.run import Run
from structlens_fast.studies.pruning import selection
from structlens_fast.studies.pruning.calibration import Calibration
from structlens_fast.studies.pruning.cursor import Cursor
from structlens_fast.studies.pruning.plan import AUTO, PAPER_SAMPLES, Plan
from structlens_fast.studies.pruning.repair import Repairer

_PROBE_TOKENS = 16


class _Trial(NamedTuple):
    loss: float
    blocks: list[int]
    proposed_by: list[str]


def _number(value: float) -> float | None:
    """JSON has no infinity."""
    return float(value) if math.isfinite(value) else None


def _numbers(rankings: dict[str, Floats]) -> JsonObject:
    return {name: [_number(score) for score in scores] for name, scores in rankings.items()}


class Pruner:
    """Every measurement is of the dense model, so undo one plan's edits before the next."""

    def __init__(
        self, loaded: Loaded, calibration: Calibration, run: Run, together: tuple[str, ...] = ()
    ) -> None:
        """The metrics in `together` are measured in one pass, when the first is needed."""
        refuse_encoder_decoder(loaded.model, "pruning")
        refuse_adapters(loaded.given)
        self._model = loaded.model
        self._predictor = loaded.predictor
        self._calibration = calibration
        self._run = run
        self._spans = Spans(loaded.reader)
        self._together = together
        self._influence: dict[str, Floats] = {}
        self._loss_rankings: dict[Repairer | None, Floats] = {}
        self.depth = self._spans.depth

    def apply(self, plan: Plan, edits: Edits) -> JsonObject:
        """Prunes the model through `edits`, and returns the record of what was done."""
        count = plan.blocks_to_remove(self.depth)
        if plan.measures_loss and any(len(ids) < 2 for ids in self._calibration.held_out):
            raise ValueError("the calibration text is too short to hold a part of it out")
        repairer = self._repairer if plan.repair else None
        if plan.metric == AUTO:
            removed, reasons = self._search(count, repairer)
        else:
            removed, reasons = self._least_influential(count, plan.metric)
        removal = Removal(self._model, removed)
        removal.check()  # before the long part
        record = {"removed": removed, "metric": plan.metric, "repaired_blocks": [], **reasons}
        if repairer:
            record |= self._repair(repairer, removed, plan, edits)
        removal.apply(edits)
        return record

    def _held_out_loss(self, without: list[int]) -> float:
        held_out = Cursor.at_start(self._spans, self._calibration.held_out)
        return held_out.mean_loss(self._predictor, without)

    @cached_property
    def _repairer(self) -> Repairer | None:
        repairer = Repairer(self._spans, self._calibration.windows[0][:_PROBE_TOKENS])
        if repairer.projections:
            return repairer
        notice(
            f"this {self._model.config.model_type} model cannot take the repair: its blocks do "
            "not end in a plain, unquantised linear map. Pruning without repair"
        )
        return None

    @cached_property
    def _own_text(self) -> Windows:
        return self._calibration.own_text(self._predictor, self._run.progress)

    @cached_property
    def _metric_rankings(self) -> dict[str, Floats]:
        windows = self._calibration.windows[:PAPER_SAMPLES]
        return selection.mean_influence(self._spans.reader, windows, METRICS, self._run)

    def _least_influential(self, count: int, name: str) -> tuple[list[int], JsonObject]:
        if name not in self._influence:
            metrics = tuple(dict.fromkeys([name, *self._together]))
            windows = self._calibration.windows
            self._influence |= selection.mean_influence(
                self._spans.reader, windows, metrics, self._run
            )
        scores = self._influence[name]
        if np.isnan(scores).any():
            metric = METRIC_BY_NAME[name]
            raise ValueError(
                f"{metric.title} needs calibration texts of at least {metric.min_tokens} tokens"
            )
        removed = selection.lowest(scores, count, shared_key_producers(self._model))
        return removed, {"influence": _numbers({name: scores})}

    def _search(self, count: int, repairer: Repairer | None) -> tuple[list[int], JsonObject]:
        """The candidate of least held-out loss after a quick repair."""
        rankings = dict(self._metric_rankings)
        if repairer not in self._loss_rankings:
            self._loss_rankings[repairer] = selection.loss_without_each(
                self._spans, self._predictor, repairer, self._calibration, self._run.progress
            )
        rankings[selection.LOSS] = self._loss_rankings[repairer]

        candidates = selection.candidates(self._model, rankings, count)
        trials = []
        for blocks, names in candidates.items():
            with Edits() as edits:
                if repairer:
                    windows = self._calibration.fit_per_candidate
                    repairer.repair(blocks, windows, edits, gaps_only=True)
                trials.append(_Trial(self._held_out_loss(list(blocks)), list(blocks), names))
            self._run.progress("candidates", len(trials), len(candidates))
        trials.sort()
        listed = [
            {"blocks": blocks, "proposed_by": names, "held_out_loss": _number(loss)}
            for loss, blocks, names in trials
        ]
        return trials[0].blocks, {"influence": _numbers(rankings), "candidates": listed}

    def _repair(
        self, repairer: Repairer, removed: list[int], plan: Plan, edits: Edits
    ) -> JsonObject:
        """Keeps the repair only if it lowers the held-out loss."""
        dense = self._held_out_loss([])
        without_repair = self._held_out_loss(removed)
        own_text = self._own_text if plan.own_text else []
        with Edits() as trial:
            windows = [*self._calibration.fit, *own_text]
            repaired = repairer.repair(removed, windows, trial, progress=self._run.progress)
            with_repair = self._held_out_loss(removed)
            if with_repair < without_repair:
                trial.hand_to(edits)
            else:
                notice("the repair did not lower the held-out loss, so it is left out")
                repaired = []
        return {
            "repaired_blocks": repaired,
            "own_text_tokens": sum(len(ids) for ids in own_text),
            "held_out_loss": {
                "dense": _number(dense),
                "without_repair": _number(without_repair),
                "with_repair": _number(with_repair),
            },
        }
