"""Takes each plan of one call from the choice of blocks to the saved model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.about import WRITTEN_BY
from structlens_fast.feedback import notice
from structlens_fast.models.anatomy import attention_pattern, keeps_pattern
from structlens_fast.models.edits import Edits
from structlens_fast.models.loading import Loaded
from structlens_fast.runs import ranks
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.storage.files import check_target
from structlens_fast.storage.pruned_folder import (
    FORMAT_VERSION,
    JOURNAL,
    PRUNED_FOLDER,
    folder_of_count,
)
from structlens_fast.studies.pruning.calibration import Calibration
from structlens_fast.studies.pruning.healing import Healer
from structlens_fast.studies.pruning.journal import Journal
from structlens_fast.studies.pruning.lessons import Lessons, Syllabus
from structlens_fast.studies.pruning.plan import Plan
from structlens_fast.studies.pruning.pruned import Pruned
from structlens_fast.studies.pruning.pruner import Pruner
from structlens_fast.studies.pruning.verdict import Judge


def _key(plan: Plan) -> str:
    return f"the record without {plan.count}"


@dataclass(frozen=True)
class Target:
    """Where the models are saved, if anywhere. Only the leader writes."""

    out: PathLike | None
    overwrite: bool
    is_series: bool

    def _on_the_leader(self, plan: Plan, action: Callable[[PathLike], None]) -> None:
        """A failure is raised on every rank."""

        def act() -> None:
            if self.out is not None and ranks.is_leader():
                action(folder_of_count(self.out, plan.count or 0) if self.is_series else self.out)

        ranks.in_turn(act)

    def check(self, plan: Plan) -> None:
        self._on_the_leader(plan, lambda path: check_target(path, PRUNED_FOLDER, self.overwrite))

    def check_unless_resumed(self, plans: list[Plan]) -> None:
        """A series that is resumed has saved some models already, and its journal knows which."""
        is_resumed = self.is_series and self.out is not None and Path(self.out, JOURNAL).exists()
        if not ranks.leaders(is_resumed):
            for plan in plans:
                self.check(plan)

    def save(self, plan: Plan, pruned: Pruned) -> None:
        self._on_the_leader(plan, lambda path: pruned.save(path, overwrite=self.overwrite))


class Job:
    """Making one refuses what can be known to fail, and then measures the dense model."""

    def __init__(
        self, loaded: Loaded, calibration: Calibration, plans: list[Plan], target: Target, run: Run
    ) -> None:
        self._loaded = loaded
        self._calibration = calibration
        self._plans = plans
        self._target = target
        self._progress = run.progress
        self._identity = loaded.identity()
        wording = calibration.source.wording.settings()
        inputs = fingerprint([calibration.windows, int(calibration.seed), wording])
        settings = {**self._identity, "plan": repr(plans), "calibration": inputs}
        self._journal = Journal(target.out, settings)
        self._pruner = Pruner(loaded, calibration, run)
        for plan in plans:
            self._pruner.check(plan)
            if _key(plan) not in self._journal:
                target.check(plan)
        probes = self._pruner.probes
        self._judge = Judge(loaded, *calibration.unseen(loaded, run.progress), probes)
        self._lessons: Lessons | None = None
        plan = plans[0]
        if plan.heal_tokens:
            syllabus = Syllabus(loaded, calibration, probes, self._judge.windows)
            self._lessons = syllabus.lessons(
                plan.heal_tokens, plan.own_text, self._journal, run.progress
            )

    def run(self, source_name: str | None, *, for_good: bool) -> Pruned:
        """The model stays as the last plan leaves it. For `for_good`, see `Adapters.merge`."""
        windows = self._calibration.windows
        head: JsonObject = {
            "format_version": FORMAT_VERSION,
            "written_by": WRITTEN_BY,
            **self._identity,
            "blocks": self._pruner.depth,
            "calibration": {
                "source": source_name,
                "windows": len(windows),
                "tokens": sum(len(window) for window in windows),
                "seed": self._calibration.seed,
            },
        }
        earlier = [self._try_out(plan, head) for plan in self._plans[:-1]]
        with Edits() as edits:
            pruned = self._carry_out(self._plans[-1], head, edits, for_good)
            edits.keep()
        self._journal.delete()
        if self._target.is_series:
            return replace(pruned, series=[*earlier, pruned.timed_record])
        return pruned

    def _carry_out(self, plan: Plan, head: JsonObject, edits: Edits, for_good: bool) -> Pruned:
        def heal(healer: Healer) -> JsonObject:
            assert self._lessons is not None
            return healer.heal(self._lessons, self._journal, self._progress, for_good=for_good)

        dense_pattern = attention_pattern(self._loaded.model)
        done = self._pruner.apply(plan, edits, self._journal, heal if self._lessons else None)
        verdict, speed = self._judge.verdict()
        record = {**head, **done, "verdict": verdict}
        pruned = Pruned(self._loaded, record["removed"], record, speed)
        self._target.save(plan, pruned)
        _notice_surprises(record, plan, dense_pattern)
        return pruned

    def _try_out(self, plan: Plan, head: JsonObject) -> JsonObject:
        """Prunes, judges and saves, and leaves the model dense again."""

        def record() -> JsonObject:
            with Edits() as edits:
                return self._carry_out(plan, head, edits, for_good=False).timed_record

        return self._journal.recall(_key(plan), record)


def _notice_surprises(record: JsonObject, plan: Plan, dense_pattern: list[bool]) -> None:
    if not keeps_pattern(dense_pattern, record["removed"]):
        notice(
            "the blocks with a sliding window no longer follow the family's regular pattern. "
            "transformers reads it from layer_types, but a program that assumes it, as llama.cpp "
            "does for Gemma, will give wrong logits and no error"
        )
    kl = record["verdict"]["pruned"]["KL"][0]
    if plan.max_kl is not None and (kl is None or kl > plan.max_kl):
        notice(f"the search stayed within max_kl {plan.max_kl}, but the verdict's KL is past it")
