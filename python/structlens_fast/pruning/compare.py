"""The paper's comparison of pruning metrics (Tables 5 and 6)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from structlens_fast._types import JsonObject
from structlens_fast.data.corpus import Corpus
from structlens_fast.evaluation.probes import COPYING
from structlens_fast.evaluation.result import Evaluation
from structlens_fast.evaluation.score_table import ScoreTable
from structlens_fast.evaluation.task import ScoringOptions
from structlens_fast.layers.metrics import METRICS
from structlens_fast.models.edits import Edits, evaluating
from structlens_fast.models.loading import Loaded
from structlens_fast.models.predictor import Predictor
from structlens_fast.pruning.calibration import Calibration, CalibrationText
from structlens_fast.pruning.journal import Journal
from structlens_fast.pruning.plan import AUTO, Plan
from structlens_fast.pruning.pruner import Pruner
from structlens_fast.pruning.removal import Removal
from structlens_fast.pruning.verdict import accuracy, verdict_items
from structlens_fast.storage.run import Run, fingerprint

#: The paper's baseline comes first, and CKA, which its tables lack, last.
COMPARED = tuple(sorted(METRICS, key=lambda name: (name != "cos-base", name == "cka")))


def plans_for(ratios: Sequence[float], metrics: Sequence[str], with_repair: bool) -> list[Plan]:
    repairs = [False, True] if with_repair else [False]
    return [
        Plan(
            ratio=ratio,
            count=None,
            metric=metric,
            repair=repair,
            own_text=True,
            blocks=None,
            keep=(),
            max_kl=None,
            heal_tokens=0,
        )
        for ratio in ratios
        for repair in repairs
        for metric in metrics
    ]


@dataclass(frozen=True)
class PruningComparison:
    """The plans to compare, their calibration text, and the data to score them on."""

    plans: list[Plan]
    calibration: CalibrationText
    corpora: list[Corpus]
    scoring_options: ScoringOptions


@dataclass(frozen=True)
class _Scored:
    """A pruned model that has its `row` in the table."""

    row: int
    is_repaired: bool
    copying: float | None

    def describe(self, plan: Plan, removed: list[int], depth: int) -> JsonObject:
        return {
            "name": f"{plan.metric} + repair" if self.is_repaired else plan.metric,
            "ratio": len(removed) / depth,
            "removed": removed,
            COPYING: self.copying,
        }


def compare(loaded: Loaded, comparison: PruningComparison, run: Run) -> Evaluation:
    """Prune in memory by each plan, and test it against the first plan of the same ratio."""
    calibrations = {
        samples: Calibration.draw(loaded, comparison.calibration, samples)
        for samples in sorted(
            {comparison.calibration.samples_for(plan) for plan in comparison.plans}
        )
    }
    about = {
        **loaded.identity(),
        "plans": [(plan.ratio, plan.repair, plan.metric) for plan in comparison.plans],
        "calibration": fingerprint([each.windows for each in calibrations.values()]),
    }
    run = run.with_provenance(loaded.revisions)
    table = ScoreTable(
        comparison.corpora, comparison.scoring_options, len(comparison.plans) + 1, about, run
    )
    metrics = tuple(plan.metric for plan in comparison.plans if plan.metric in METRICS)

    with evaluating(loaded.model, run.threads):
        pruners = {
            samples: Pruner(loaded, calibration, run, together=metrics)
            for samples, calibration in calibrations.items()
        }
        for plan in comparison.plans:  # an impossible ratio is refused before the long part
            plan.blocks_to_remove(pruners[comparison.calibration.samples_for(plan)].depth)
        items = verdict_items(next(iter(pruners.values())).probes, COPYING)

        def copying() -> float | None:
            return accuracy(Predictor(loaded.given), items)[0] if items else None

        table.add_row(loaded, {"name": "dense", COPYING: copying()}, baseline=None)
        first_rows: dict[float | None, int] = {}
        scored: dict[tuple[object, ...], _Scored] = {}
        for row, plan in enumerate(comparison.plans, start=1):
            pruner = pruners[comparison.calibration.samples_for(plan)]
            baseline = first_rows.get(plan.ratio)
            removed = pruner.choose(plan, Journal()).removed
            # The repair of a search is fitted on other text than a metric's.
            key = (*removed, plan.repair, plan.repair and plan.metric == AUTO)
            if key in scored:
                described = scored[key].describe(plan, removed, pruner.depth)
                table.repeat_row(scored[key].row, described, baseline)
            else:
                with Edits() as edits:
                    repair = pruner.repair(removed, plan, edits, Journal())
                    Removal(loaded.model, removed).apply(edits)
                    scored[key] = _Scored(row, bool(repair and repair.repaired_blocks), copying())
                    described = scored[key].describe(plan, removed, pruner.depth)
                    table.add_row(loaded, described, baseline)
            first_rows.setdefault(plan.ratio, row)
            run.progress("prunings", row, len(comparison.plans))
    return table.result()
