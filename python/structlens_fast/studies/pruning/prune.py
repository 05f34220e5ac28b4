"""`prune`, and what it returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.about import WRITTEN_BY
from structlens_fast.data.texts import Texts, read_texts
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.models.anatomy import attention_pattern, keeps_pattern
from structlens_fast.models.edits import Edits, evaluating
from structlens_fast.models.loading import Loaded, Loading, open_model
from structlens_fast.models.saving.checkpoint import save_checkpoint
from structlens_fast.models.text.encoder import Wording
from structlens_fast.models.types import Dtype, Model, ModelSource, Tokenizer, TokenizerSource
from structlens_fast.results.verdict import model_card
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.storage.files import check_target, staged_folder
from structlens_fast.storage.pruned_folder import (
    CARD,
    FORMAT_VERSION,
    PRUNED_FOLDER,
    has_foreign_card,
    write_record,
)
from structlens_fast.studies.pruning.calibration import Calibration, CalibrationText
from structlens_fast.studies.pruning.journal import Journal
from structlens_fast.studies.pruning.plan import Plan, as_blocks
from structlens_fast.studies.pruning.pruner import Pruner
from structlens_fast.studies.pruning.verdict import Judge


@dataclass(frozen=True)
class Pruned:
    """A pruned model.

    Attributes
    ----------
    removed : list of int
        Blocks, numbered as in the dense model.
    record : dict
        What was removed and why: the influences, the candidates and the repair. Its "verdict" has
        what was lost: perplexity, KL, agreement, the probes and the sizes.
    tokens_per_second : dict
        Of generating with the "dense" and the "pruned" model, as measured here.
    """

    loaded: Loaded
    removed: list[int]
    record: JsonObject = field(repr=False)
    tokens_per_second: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def timed_record(self) -> JsonObject:
        """The record with the speeds, as it is saved."""
        if not self.tokens_per_second:
            return self.record
        return {**self.record, "tokens_per_second": self.tokens_per_second}

    @property
    def model(self) -> Model:
        """The model that `prune` was given or loaded, in any wrapper that it had."""
        return cast(Model, self.loaded.given)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.loaded.tokenizer

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Writes the original's files, changed only where the model has, pruning.json and a card.

        `overwrite` replaces the files of an earlier `save`, and leaves any others.
        """
        check_target(folder, PRUNED_FOLDER, overwrite)
        with staged_folder(folder, PRUNED_FOLDER) as staging:
            save_checkpoint(self.loaded, self.removed, staging)
            if "verdict" in self.record and not has_foreign_card(Path(folder)):
                (staging / CARD).write_text(model_card(self.timed_record), encoding="utf-8")
            write_record(staging, self.timed_record)


def prune(
    model: ModelSource,
    calibration: Texts,
    *,
    ratio: float | None = None,
    count: int | None = None,
    blocks: Iterable[int] | None = None,
    max_kl: float | None = None,
    keep: Iterable[int] = (),
    tokenizer: TokenizerSource | None = None,
    metric: str = "auto",
    repair: bool = True,
    own_text: bool = True,
    samples: int | None = None,
    max_tokens: int = 512,
    chat_options: Mapping[str, object] | None = None,
    seed: int = 42,
    out: PathLike | None = None,
    overwrite: bool = False,
    device: str | None = None,
    dtype: Dtype | None = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Pruned:
    """Remove `count` blocks, or round(`ratio` * blocks), repair the model, and judge it.

    Parameters
    ----------
    model : str, path or transformers model
        A loaded model, given with `tokenizer`, is changed in place; if the call fails it is not.
    calibration : str, path or iterable of str
        Texts, chats, or a source that `read_corpus` takes.
    blocks : iterable of int, optional
        Remove these, in place of a `count`.
    max_kl : float, optional
        In place of a `count`, remove as many as keep the search's KL on text within this, in nats.
    keep : iterable of int
        Blocks that must stay.
    metric : str
        "auto" searches by KL to the dense model, on text and on probes of in-context use. One of
        `METRICS` removes the blocks of least influence, as the paper does. "sleb" is that peer.
    repair : bool
        Fold closed-form corrections into the surviving blocks' output projections.
    own_text : bool
        Fit the repair on text that the dense model writes too, so that it suits other kinds of
        text than the calibration's.
    samples, max_tokens : int
        How many windows to draw from the calibration text, and their length. By default 64, or
        the paper's 10 for a single metric without repair.
    out : path, optional
        Save the model there. The same call resumes a search that was interrupted.
    overwrite : bool
        As in `Pruned.save`.

    Notes
    -----
    The other arguments are those of `analyze`.
    """
    plan = Plan(
        ratio=ratio,
        count=count,
        metric=metric,
        repair=repair,
        own_text=own_text,
        blocks=None if blocks is None else as_blocks(blocks),
        keep=as_blocks(keep),
        max_kl=max_kl,
    )
    if out is not None:
        check_target(out, PRUNED_FOLDER, overwrite)
    wording = Wording(chat_options=chat_options, max_tokens=max_tokens)
    source = CalibrationText(read_texts(calibration, seed), samples, wording, seed)
    run = Run(None, threads, progress)
    loaded = open_model(model, tokenizer, Loading(device, dtype, trust_remote_code))
    drawn = Calibration.draw(loaded, source, source.samples_for(plan))
    identity = loaded.identity()
    inputs = fingerprint([drawn.windows, int(seed), wording.settings()])
    journal = Journal(out, {**identity, "plan": repr(plan), "calibration": inputs})
    kinds = attention_pattern(loaded.model)
    with evaluating(loaded.model, threads), Edits() as edits:
        pruner = Pruner(loaded, drawn, run)
        pruner.check(plan)
        judge = Judge(loaded, *drawn.unseen(loaded, progress), pruner.probes)
        record: JsonObject = {
            "format_version": FORMAT_VERSION,
            "written_by": WRITTEN_BY,
            **identity,
            "blocks": pruner.depth,
            "calibration": {
                "source": getattr(calibration, "name", None),
                "windows": len(drawn.windows),
                "tokens": sum(len(window) for window in drawn.windows),
                "seed": seed,
            },
        }
        record |= pruner.apply(plan, edits, journal)
        record["verdict"], speed = judge.verdict()
        pruned = Pruned(loaded, record["removed"], record, speed)
        if out is not None:
            pruned.save(out, overwrite=overwrite)
        edits.keep()
    journal.delete()
    _notice_surprises(record, plan, kinds)
    return pruned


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
