"""Carry out the plans of one call of `prune`: prune, heal, evaluate and save each model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from structlens_fast import distributed
from structlens_fast._types import Floats, JsonObject, PathLike
from structlens_fast.analysis.input_job import InputsRequest, ModelInputs
from structlens_fast.analysis.nodes import Selection
from structlens_fast.evaluation.probes import Probes
from structlens_fast.feedback import collecting_notices, notice
from structlens_fast.layers.metrics import METRICS
from structlens_fast.models.architecture import (
    attention_pattern,
    blocks_of,
    keeps_pattern,
    refuse_adapters,
)
from structlens_fast.models.comparison import ComparisonOptions
from structlens_fast.models.edits import Edits, evaluating
from structlens_fast.models.identity import sample_outputs
from structlens_fast.models.input_reader import InputsReader
from structlens_fast.models.loading import Loaded, ModelChoice
from structlens_fast.models.memory import check_room
from structlens_fast.models.options import PromptOptions
from structlens_fast.pruning.calibration import Calibration, CalibrationText
from structlens_fast.pruning.healing import DistillationData, build_distillation_data
from structlens_fast.pruning.journal import MEASUREMENTS, Journal
from structlens_fast.pruning.memory import memory_needs
from structlens_fast.pruning.plan import DEFAULT_SAMPLES, Plan
from structlens_fast.pruning.pruned_model import Pruned
from structlens_fast.pruning.pruner import Pruner
from structlens_fast.pruning.record import (
    RECORD,
    BlockChoice,
    CalibrationSummary,
    DenseModel,
    PruningRecord,
    Verdict,
)
from structlens_fast.pruning.removal import Removal
from structlens_fast.pruning.search import least_influential, mean_influence
from structlens_fast.pruning.verdict import PruningEvaluator
from structlens_fast.storage.resume import IDENTITY, OUTPUTS
from structlens_fast.storage.run import Run, fingerprint
from structlens_fast.storage.written_files import check_target
from structlens_fast.trees.token_trees import TreeRule

_SPARE_TEXT = "other calibration text"
_WRITTEN_TEXT = "the dense model's own text, as the calibration text had none to spare"


def _key(plan: Plan) -> str:
    return f"the record without {plan.count}"


def _saving_key(plan: Plan) -> str:
    return f"began to save the model without {plan.count}"


@dataclass(frozen=True)
class Target:
    """The folder in which models are saved, if any. Only rank 0 writes."""

    out: PathLike | None
    overwrite: bool
    is_series: bool

    def _on_the_leader(self, plan: Plan, action: Callable[[PathLike], None]) -> None:
        """Call `action` with the plan's folder on rank 0, and raise its error on every rank."""

        def act() -> None:
            if self.out is not None and distributed.is_leader():
                action(Path(self.out, f"without-{plan.count}") if self.is_series else self.out)

        distributed.in_turn(act)

    def check(self, plan: Plan) -> None:
        self._on_the_leader(plan, lambda path: check_target(path, RECORD, self.overwrite))

    def check_unless_resumed(self, plans: list[Plan]) -> None:
        """Check every plan's folder, unless a series is resumed and has saved some already."""
        is_resumed = (
            self.is_series and self.out is not None and Path(self.out, MEASUREMENTS).exists()
        )
        if not distributed.broadcast(is_resumed):
            for plan in plans:
                self.check(plan)

    def save(self, plan: Plan, pruned: Pruned) -> None:
        self._on_the_leader(plan, lambda path: pruned.save(path, overwrite=self.overwrite))


class PruningJob:
    """One call of `prune`. The constructor checks the plans, and measures the dense model."""

    def __init__(
        self, loaded: Loaded, calibration: Calibration, plans: list[Plan], target: Target, run: Run
    ) -> None:
        self._loaded = loaded
        self._plans = plans
        self._target = target
        self._progress = run.progress
        identity = loaded.identity()
        identity[IDENTITY][OUTPUTS] = sample_outputs(loaded.model, calibration.windows)
        prompt_options = calibration.source.prompt_options.settings()
        inputs = fingerprint([calibration.windows, int(calibration.seed), prompt_options])
        settings = {**identity, "plan": repr(plans), "calibration": inputs}
        self._journal = Journal.open(target.out, settings, loaded.given)
        # The verdict's text is what a draw of the usual size leaves, whatever size this one has.
        usual = calibration
        if calibration.source.samples_for(plans[0]) != DEFAULT_SAMPLES:
            usual = Calibration.draw(loaded, calibration.source, DEFAULT_SAMPLES)
        spare = usual.spare_windows(loaded)
        calibration = self._calibration = calibration.apart_from(loaded, spare, usual.windows)
        self._pruner = Pruner(loaded, calibration, run)
        self._dense = DenseModel.of(identity, loaded.commit, self._pruner.depth)
        for plan in plans:
            self._pruner.check(plan)
            if _key(plan) not in self._journal:
                self._target_of(plan).check(plan)
        for need in memory_needs(loaded, self._pruner, calibration, plans[-1]):
            check_room(loaded.model, *need)
        self._evaluator = PruningEvaluator(
            loaded,
            windows=spare or usual.written_windows(loaded, run.progress),
            text_is=_SPARE_TEXT if spare else _WRITTEN_TEXT,
            probes=Probes.of(loaded, usual.fit, usual.seed),
            progress=run.progress,
        )
        self._distillation_data: DistillationData | None = None
        plan = plans[0]
        if plan.heal_tokens:
            self._distillation_data = build_distillation_data(
                loaded, calibration, self._evaluator, plan, self._journal, run.progress
            )

    def _target_of(self, plan: Plan) -> Target:
        """Let a resumed series replace the model that it was saving when it stopped."""
        if _saving_key(plan) in self._journal:
            return replace(self._target, overwrite=True)
        return self._target

    def run(self, source_name: str | None, warnings: list[str], *, for_good: bool) -> Pruned:
        """Carry out each plan, and leave the model as the last one makes it.

        `warnings` are the notices so far, which concern every plan's model.
        """
        windows = self._calibration.windows
        tokens = sum(len(window) for window in windows)
        summary = CalibrationSummary(source_name, len(windows), tokens, self._calibration.seed)
        start = PruningRecord(self._dense, BlockChoice([], ""), summary, warnings=warnings)
        earlier = [self._try_out(plan, start) for plan in self._plans[:-1]]
        with Edits() as edits:
            record = self._carry_out(self._plans[-1], start, edits, for_good)
            edits.keep()
        self._journal.delete()
        return Pruned(self._loaded, record, [*earlier, record] if self._target.is_series else [])

    def _carry_out(
        self, plan: Plan, start: PruningRecord, edits: Edits, for_good: bool
    ) -> PruningRecord:
        """Prune, evaluate and save by one plan. `start` has what all plans' records share."""
        dense_pattern = attention_pattern(self._loaded.model)
        with collecting_notices() as said:
            choice = self._pruner.choose(plan, self._journal)
            repair = self._pruner.repair(choice.removed, plan, edits, self._journal)
            healing = None
            if self._distillation_data:
                healing = self._pruner.healer(choice.removed, edits).heal(
                    self._distillation_data, self._journal, self._progress, for_good=for_good
                )
            Removal(self._loaded.model, choice.removed).apply(edits)
            verdict, speeds = self._evaluator.verdict()
            _notice_surprises(choice.removed, verdict, plan, dense_pattern)
        record = replace(
            start,
            choice=choice,
            repair=repair,
            healing=healing,
            verdict=verdict,
            tokens_per_second=speeds,
            warnings=list(dict.fromkeys(start.warnings + said)),
        )
        target = self._target_of(plan)
        if target.is_series:
            self._journal.recall(_saving_key(plan), lambda: True)
        target.save(plan, Pruned(self._loaded, record))
        return record

    def _try_out(self, plan: Plan, start: PruningRecord) -> PruningRecord:
        """Prune, evaluate and save by one plan, and then restore the dense model."""

        def record() -> JsonObject:
            with Edits() as edits:
                return self._carry_out(plan, start, edits, for_good=False).to_json()

        return PruningRecord.from_json(self._journal.recall(_key(plan), record))


def _notice_surprises(
    removed: list[int], verdict: Verdict, plan: Plan, dense_pattern: list[bool]
) -> None:
    if not keeps_pattern(dense_pattern, removed):
        notice(
            "the blocks with a sliding window no longer follow the family's regular pattern. "
            "transformers reads it from layer_types, but a program that assumes it, as llama.cpp "
            "does for Gemma, will give wrong logits and no error"
        )
    kl = verdict.pruned.estimates["KL"][0]
    if plan.max_kl is not None and (kl is None or kl > plan.max_kl):
        notice(f"the search stayed within max_kl {plan.max_kl}, but the verdict's KL is past it")


def _influence(
    loaded: Loaded, source: CalibrationText | ModelInputs, plan: Plan, run: Run
) -> Floats:
    metrics = (plan.metric,)
    if isinstance(source, CalibrationText):
        windows = Calibration.draw(loaded, source, source.samples_for(plan)).windows
        return mean_influence(loaded, windows, metrics, source.select, run)[plan.metric]
    rule = TreeRule(source.default_direction)
    method = ComparisonOptions(metrics, adjacent=True, rule=rule, threads=run.threads)
    request = InputsRequest([], method, PromptOptions(), Selection(), inputs=source)
    return request.job(loaded, run, None).run_on(loaded.given).influence[plan.metric]


def _prune_encoder(
    loaded: Loaded, source: CalibrationText | ModelInputs, plans: list[Plan], run: Run, edits: Edits
) -> Pruned:
    """Remove the blocks that the plan names, or those of least influence by its metric.

    A model that predicts no next token has no loss to search, repair or judge by.
    """
    plan = plans[0]
    is_by_metric = plan.metric in METRICS or plan.blocks is not None
    if not is_by_metric or plan.repair or plan.heal_tokens or len(plans) > 1:
        raise ValueError(
            f"{loaded.name} cannot predict the next token, so it can only lose one set of blocks "
            "by a metric, as with --metric cos-base --no-repair"
        )
    refuse_adapters(loaded.given)
    if isinstance(source, ModelInputs):
        measured = InputsReader.of(loaded.given, None, source.samples[0]).blocks
        if measured is not blocks_of(loaded.model):
            raise ValueError(
                f"these inputs go through another tower of {loaded.name} than the one that would "
                "lose blocks; load that tower as a model of its own, and prune that"
            )
    depth = len(blocks_of(loaded.model))
    count = plan.blocks_to_remove(depth)
    dense = DenseModel.of(loaded.identity(), loaded.commit, depth)
    if plan.blocks is not None:
        choice = BlockChoice(list(plan.blocks), "given")
    else:
        scores = _influence(loaded, source, plan, run)
        removed = least_influential(plan.metric, scores, count, plan.keep)
        choice = BlockChoice(removed, plan.metric, {plan.metric: scores.tolist()})
    Removal(loaded.model, choice.removed).apply(edits)
    return Pruned(loaded, PruningRecord(dense, choice))


def prune_chosen(
    choice: ModelChoice,
    source: CalibrationText | ModelInputs,
    source_name: str | None,
    plans: list[Plan],
    target: Target,
    run: Run,
) -> Pruned:
    """Open a model, and prune it as a language model or as an encoder."""
    loaded = choice.open(takes_encoders=True)
    if not loaded.model.can_generate():
        with evaluating(loaded.model, run.threads), Edits() as edits:
            pruned = _prune_encoder(loaded, source, plans, run, edits)
            target.save(plans[0], pruned)
            edits.keep()
        return pruned
    if isinstance(source, ModelInputs):
        raise ValueError(f"{loaded.name} generates text, so calibrate it on texts")
    with evaluating(loaded.model, run.threads):
        with collecting_notices() as said:
            drawn = Calibration.draw(loaded, source, source.samples_for(plans[0]))
            job = PruningJob(loaded, drawn, plans, target, run)
        # Nobody else holds a model that we loaded, so a failure need not restore it.
        return job.run(source_name, said, for_good=choice.location is not None)
