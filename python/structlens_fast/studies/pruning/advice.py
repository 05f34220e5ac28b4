"""`prune --dry-run`: measure each block alone, and estimate what the real run would take."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence

from structlens_fast._types import JsonObject
from structlens_fast.models.edits import evaluating
from structlens_fast.models.generation import OWN_TEXT
from structlens_fast.models.loading import Loaded
from structlens_fast.models.partial_forward import BlockRunner
from structlens_fast.models.predictor import Predictor
from structlens_fast.runs.cost import BYTES_PER_GIGABYTE, SECONDS_PER_MINUTE
from structlens_fast.runs.memory import room_beside, weight_bytes
from structlens_fast.runs.run import Run
from structlens_fast.studies.pruning.activation_cache import ActivationCache
from structlens_fast.studies.pruning.calibration import Calibration, CalibrationText
from structlens_fast.studies.pruning.estimate import Estimate
from structlens_fast.studies.pruning.journal import Journal
from structlens_fast.studies.pruning.plan import Plan
from structlens_fast.studies.pruning.pruner import Pruner
from structlens_fast.studies.pruning.verdict import has_collapsed
from structlens_fast.studies.scoring.probes import PRACTISED, UNSEEN, Probes
from structlens_fast.studies.scoring.task import item_logits, right_answers

_ITEMS_PER_TASK = 3


class _Abilities:
    """Finds the probes that collapse without a block. Blocks must be tried in ascending order."""

    def __init__(self, runner: BlockRunner, predictor: Predictor, probes: Probes) -> None:
        self._predictor = predictor
        self._items = [
            (task, item)
            for task in (*PRACTISED, UNSEEN)
            for item in probes.draw(task, _ITEMS_PER_TASK, "advice")
        ]
        self.cache = ActivationCache.one_by_one(runner, [item.ids for _, item in self._items])
        self._dense = self._shares_right(without=())
        self.lost: dict[int, list[str]] = {}

    def _shares_right(self, without: Collection[int]) -> dict[str, float]:
        shares = dict.fromkeys((task for task, _ in self._items), 0.0)
        for (task, item), state in zip(self._items, self.cache.states, strict=True):
            with self.cache.runner.resumed(self.cache.layer, state, without):
                right = right_answers(item, item_logits(self._predictor, item))
            shares[task] += right / len(item.scored) / _ITEMS_PER_TASK
        return shares

    def try_without(self, block: int) -> None:
        self.cache.advance_to(max(block - 1, 0))  # the repair has changed the block before
        after = self._shares_right(without=[block])
        self.lost[block] = [task for task in after if has_collapsed(self._dense[task], after[task])]


def advise(loaded: Loaded, source: CalibrationText, plans: Sequence[Plan], run: Run) -> JsonObject:
    """Measure what each block costs, and return that with the plans' time and memory.

    The model is left as it was. The time is extrapolated from that of these measurements.
    """
    plan = plans[-1]
    calibration = Calibration.draw(loaded, source, source.samples_for(plan))
    with evaluating(loaded.model, run.threads):
        pruner = Pruner(loaded, calibration, run)
        for each in plans:
            pruner.check(each)
        calibration.check_held_out()
        estimate = Estimate(loaded, pruner, calibration, plans)
        began = time.perf_counter()
        written = sum(map(len, pruner.own_text(plan, Journal())))
        wrote = time.perf_counter()
        scorer = pruner.scorer(plan, Journal())
        abilities = _Abilities(pruner.runner, loaded.predictor, pruner.probes)
        removable = pruner.removable(plan)
        scores = scorer.with_one_more((), removable, run.progress, abilities.try_without)
        swept = time.perf_counter()
        influence = pruner.metric_rankings
        peak = estimate.peak_bytes()

    usual_rate = (swept - wrote) / estimate.sweep(abilities.cache.tokens)
    rates = {OWN_TEXT: (wrote - began) / estimate.sampling(written)} if written else {}
    seconds = sum(work * rates.get(name, usual_rate) for name, work in estimate.stages())
    return {
        "model": loaded.name,
        "blocks": [
            {
                "block": block,
                "cost": score.cost,
                "kl": score.kl,
                "lost": abilities.lost[block],
                "influence": {name: float(values[block]) for name, values in influence.items()},
            }
            for block, score in zip(removable, scores, strict=True)
        ],
        "with_repair": scorer.repairer is not None,
        "counts": [estimate.count_of(each) for each in plans],
        "minutes": seconds / SECONDS_PER_MINUTE,
        "gigabytes": {
            "weights": weight_bytes(loaded.model) / BYTES_PER_GIGABYTE,
            "beside_the_weights": peak / BYTES_PER_GIGABYTE,
            "room": room_beside(loaded.model) / BYTES_PER_GIGABYTE,
        },
    }
