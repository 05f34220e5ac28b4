"""`prune`: check the arguments, then prune, evaluate and save the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.about import WRITTEN_BY
from structlens_fast.data.corpus import Corpus
from structlens_fast.data.texts import Texts, read_texts
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.models.architecture import attention_pattern, keeps_pattern
from structlens_fast.models.edits import Edits, evaluating
from structlens_fast.models.loading import Loaded, Loading, ModelChoice
from structlens_fast.models.text.tokenizer import PromptOptions
from structlens_fast.models.types import Dtype, ModelSource, TokenizerSource
from structlens_fast.runs import distributed
from structlens_fast.runs.atomic_write import check_target
from structlens_fast.runs.resume import IDENTITY
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.studies.pruning.calibration import Calibration, CalibrationText
from structlens_fast.studies.pruning.encoders import prune_encoder
from structlens_fast.studies.pruning.estimate import Estimate, WholeProgress
from structlens_fast.studies.pruning.folder import (
    FORMAT_VERSION,
    JOURNAL,
    PRUNED_FOLDER,
    folder_of_count,
)
from structlens_fast.studies.pruning.healing import (
    DistillationData,
    Healer,
    build_distillation_data,
)
from structlens_fast.studies.pruning.journal import Journal
from structlens_fast.studies.pruning.plan import DEFAULT_SAMPLES, Plan, as_blocks, ascending_counts
from structlens_fast.studies.pruning.pruned_model import Pruned
from structlens_fast.studies.pruning.pruner import Pruner
from structlens_fast.studies.pruning.verdict import PruningEvaluator
from structlens_fast.studies.scoring.probes import Probes
from structlens_fast.studies.shared.model_inputs import ModelInputs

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
                action(folder_of_count(self.out, plan.count or 0) if self.is_series else self.out)

        distributed.in_turn(act)

    def check(self, plan: Plan) -> None:
        self._on_the_leader(plan, lambda path: check_target(path, PRUNED_FOLDER, self.overwrite))

    def check_unless_resumed(self, plans: list[Plan]) -> None:
        """Check every plan's folder, unless a series is resumed and has saved some already."""
        is_resumed = self.is_series and self.out is not None and Path(self.out, JOURNAL).exists()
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
        self._progress = progress = WholeProgress(run.progress)
        identity = loaded.identity()
        self._about_the_model = {key: identity[key] for key in identity if key != IDENTITY}
        prompt_options = calibration.source.prompt_options.settings()
        inputs = fingerprint([calibration.windows, int(calibration.seed), prompt_options])
        settings = {**identity, "plan": repr(plans), "calibration": inputs}
        self._journal = Journal(target.out, settings)
        # The verdict's text is what a draw of the usual size leaves, whatever size this one has.
        usual = calibration
        is_of_usual_size = calibration.source.samples_for(plans[0]) == DEFAULT_SAMPLES
        if not (is_of_usual_size or self._journal.is_of_version_1):
            usual = Calibration.draw(loaded, calibration.source, DEFAULT_SAMPLES)
        spare = usual.spare_windows(loaded)
        calibration = self._calibration = calibration.apart_from(loaded, spare, usual.windows)
        self._pruner = Pruner(loaded, calibration, replace(run, progress=progress))
        for plan in plans:
            self._pruner.check(plan)
            if _key(plan) not in self._journal:
                self._target_of(plan).check(plan)
        estimate = Estimate(loaded, self._pruner, calibration, plans)
        estimate.check_room()
        progress.expect(estimate.stages())
        self._evaluator = PruningEvaluator(
            loaded,
            windows=spare or usual.written_windows(loaded, run.progress),
            text_is=_SPARE_TEXT if spare else _WRITTEN_TEXT,
            probes=Probes.of(loaded, usual.fit, usual.seed),
            progress=progress,
        )
        self._distillation_data: DistillationData | None = None
        plan = plans[0]
        if plan.heal_tokens:
            self._distillation_data = build_distillation_data(
                loaded, calibration, self._evaluator, plan, self._journal, progress
            )

    def _target_of(self, plan: Plan) -> Target:
        """Let a resumed series replace the model that it was saving when it stopped."""
        if _saving_key(plan) in self._journal:
            return replace(self._target, overwrite=True)
        return self._target

    def run(self, source_name: str | None, *, for_good: bool) -> Pruned:
        """Carry out each plan, and leave the model as the last one makes it."""
        windows = self._calibration.windows
        head: JsonObject = {
            "format_version": FORMAT_VERSION,
            "written_by": WRITTEN_BY,
            **self._about_the_model,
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
            assert self._distillation_data is not None
            return healer.heal(
                self._distillation_data, self._journal, self._progress, for_good=for_good
            )

        dense_pattern = attention_pattern(self._loaded.model)
        done = self._pruner.apply(
            plan, edits, self._journal, heal if self._distillation_data else None
        )
        verdict, speed = self._evaluator.verdict()
        record = {**head, **done, "verdict": verdict}
        pruned = Pruned(self._loaded, record["removed"], record, speed)
        target = self._target_of(plan)
        if target.is_series:
            self._journal.recall(_saving_key(plan), lambda: True)
        target.save(plan, pruned)
        _notice_surprises(record, plan, dense_pattern)
        return pruned

    def _try_out(self, plan: Plan, head: JsonObject) -> JsonObject:
        """Prune, evaluate and save by one plan, and then restore the dense model."""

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


def prune(
    model: ModelSource,
    calibration: Texts | Mapping[str, object],
    *,
    ratio: float | None = None,
    count: int | Sequence[int] | None = None,
    blocks: Iterable[int] | None = None,
    max_kl: float | None = None,
    keep: Iterable[int] = (),
    tokenizer: TokenizerSource | None = None,
    metric: str = "auto",
    repair: bool = True,
    own_text: bool = True,
    heal_tokens: int = 0,
    samples: int | None = None,
    max_tokens: int = 512,
    chat_options: Mapping[str, object] | None = None,
    seed: int = 42,
    out: PathLike | None = None,
    overwrite: bool = False,
    revision: str | None = None,
    device: str | None = None,
    dtype: Dtype | None = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Pruned:
    """Remove blocks from a language model, repair it, and measure what it lost.

    Parameters
    ----------
    model : str, path or transformers model
        As in `analyze`. A loaded model is changed in place, unless the call fails.
    calibration : str, path or iterable of str
        Texts, chats, or a source that `read_corpus` takes.
    ratio : float, optional
        Remove round(`ratio` * blocks) blocks. Give one of `ratio`, `count`, `blocks` and `max_kl`.
    count : int or list of int, optional
        Remove this many blocks. Several counts share one search: each model is saved in the
        folder `without-K` of `out`, and the smallest model is returned.
    blocks : iterable of int, optional
        Remove exactly these blocks.
    max_kl : float, optional
        Remove as many blocks as keep the KL divergence on text within this, in nats.
    keep : iterable of int
        Blocks that must stay.
    metric : str
        "auto" searches for the least KL from the dense model, on text and on in-context probes.
        One of `METRICS` removes the blocks of least influence, as the StructLens paper does.
        "sleb" removes one block at a time, by the calibration loss (Song et al., 2024).
    repair : bool
        Add closed-form corrections to the remaining blocks' output projections.
    own_text : bool
        Also fit the repair on text that the dense model writes, so that it suits other kinds of
        text than the calibration's.
    heal_tokens : int
        After the repair, distil the dense model into the pruned one on about this many tokens,
        with LoRA that is then merged. It needs the `[heal]` extra.
    samples, max_tokens : int
        The number of calibration windows, and their length. By default there are 64, or the
        paper's 10 for a single metric without repair.
    out : path, optional
        Save the model there. The same call resumes a run that was interrupted.
    overwrite : bool
        As in `Pruned.save`.
    tokenizer, chat_options, seed, revision, device, dtype, trust_remote_code, threads, progress
        As in `analyze`.

    Returns
    -------
    Pruned

    Examples
    --------
    >>> pruned = sl.prune("distilbert/distilgpt2", "wiki.valid.raw", blocks=[3], samples=4)
    >>> pruned.removed
    [3]
    >>> pruned.save("smaller")
    """
    kept = as_blocks(keep)
    plans = [
        Plan(
            ratio=ratio,
            count=each,
            metric=metric,
            repair=repair,
            own_text=own_text,
            blocks=None if blocks is None else as_blocks(blocks),
            keep=kept,
            max_kl=max_kl,
            heal_tokens=heal_tokens,
        )
        for each in ascending_counts(count)
    ]
    target = Target(out, overwrite, is_series=isinstance(count, Sequence))
    prompt_options = PromptOptions(chat_options=chat_options, max_tokens=max_tokens)
    # Only healing is shared, so a script may prune on just one of torchrun's processes.
    with nullcontext() if heal_tokens else distributed.alone():
        target.check_unless_resumed(plans)
        run = Run(None, threads, progress)
        choice = ModelChoice(model, tokenizer, Loading(device, dtype, trust_remote_code, revision))
        source: CalibrationText | ModelInputs | None
        source = ModelInputs.read(calibration, choice, samples or plans[0].default_samples, seed)
        if source is None:
            texts = read_texts(cast(Texts, calibration), seed)
            source = CalibrationText(texts, samples, prompt_options, seed)
        else:
            choice = source.with_tokenizer(choice)
        loaded = choice.open(takes_encoders=True)
        if not loaded.model.can_generate():
            with evaluating(loaded.model, threads), Edits() as edits:
                pruned = prune_encoder(loaded, source, plans, run, edits)
                target.save(plans[0], pruned)
                edits.keep()
            return pruned
        if isinstance(source, ModelInputs):
            raise ValueError(f"{loaded.name} generates text, so calibrate it on texts")
        drawn = Calibration.draw(loaded, source, source.samples_for(plans[0]))
        name = calibration.name if isinstance(calibration, Corpus | Path) else None
        with evaluating(loaded.model, threads):
            job = PruningJob(loaded, drawn, plans, target, run)
            # Nobody else holds a model that we loaded, so a failure need not restore it.
            return job.run(name, for_good=loaded.given is not model)
