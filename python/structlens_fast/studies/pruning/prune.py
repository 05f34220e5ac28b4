"""`prune`, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.about import WRITTEN_BY
from structlens_fast.data.texts import Texts, read_texts
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.models.anatomy import text_config
from structlens_fast.models.edits import Edits, evaluating
from structlens_fast.models.loading import Loaded, Loading, open_model
from structlens_fast.models.saving.checkpoint import save_checkpoint
from structlens_fast.models.text.encoder import Wording
from structlens_fast.models.types import Dtype, Model, ModelSource, Tokenizer, TokenizerSource
from structlens_fast.runs.run import Run
from structlens_fast.storage.files import check_target, staged_folder
from structlens_fast.storage.pruned_folder import FORMAT_VERSION, PRUNED_FOLDER, write_record
from structlens_fast.studies.pruning.calibration import Calibration, CalibrationText
from structlens_fast.studies.pruning.plan import Plan
from structlens_fast.studies.pruning.pruner import Pruner


@dataclass(frozen=True)
class Pruned:
    """A pruned model.

    Attributes
    ----------
    removed : list of int
        Blocks, numbered as in the dense model.
    record : dict
        What was removed and why: the influences, the candidates and their losses, the repair.
    """

    loaded: Loaded
    removed: list[int]
    record: JsonObject = field(repr=False)

    @property
    def model(self) -> Model:
        """The model that `prune` was given or loaded, in any wrapper that it had."""
        return cast(Model, self.loaded.given)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.loaded.tokenizer

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Writes the original's files, changed only where the model has, and pruning.json.

        `overwrite` replaces the files of an earlier `save`, and leaves any others.
        """
        check_target(folder, PRUNED_FOLDER, overwrite)
        with staged_folder(folder, PRUNED_FOLDER) as staging:
            save_checkpoint(self.loaded, self.removed, staging)
            write_record(staging, self.record)


def prune(
    model: ModelSource,
    calibration: Texts,
    *,
    ratio: float | None = None,
    count: int | None = None,
    tokenizer: TokenizerSource | None = None,
    metric: str = "auto",
    repair: bool = True,
    own_text: bool = True,
    samples: int | None = None,
    max_tokens: int = 512,
    chat_options: Mapping[str, object] | None = None,
    seed: int = 42,
    device: str | None = None,
    dtype: Dtype | None = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Pruned:
    """Remove `count` blocks, or round(`ratio` * blocks), and repair the model.

    Parameters
    ----------
    model : str, path or transformers model
        A loaded model, given with `tokenizer`, is changed in place; if the call fails it is not.
    calibration : str, path or iterable of str
        Texts, chats, or a source that `read_corpus` takes.
    metric : str
        One of `METRICS` removes the blocks of least influence, as the paper does. "auto" takes
        candidates from all of them and chooses by the loss on held-out calibration text.
    repair : bool
        Fold closed-form corrections into the surviving blocks' output projections.
    own_text : bool
        Fit the repair on text that the dense model writes too, so that it suits other kinds of
        text than the calibration's.
    samples, max_tokens : int
        How many windows to draw from the calibration text, and their length. By default 64, or
        the paper's 10 for a single metric without repair.

    Notes
    -----
    The other arguments are those of `analyze`.
    """
    plan = Plan(ratio=ratio, count=count, metric=metric, repair=repair, own_text=own_text)
    wording = Wording(chat_options=chat_options, max_tokens=max_tokens)
    source = CalibrationText(read_texts(calibration, seed), samples, wording, seed)
    run = Run(None, threads, progress)
    loaded = open_model(model, tokenizer, Loading(device, dtype, trust_remote_code))
    drawn = Calibration.draw(loaded, source, source.samples_for(plan))
    dense_pattern = _attention_pattern(loaded.model)
    with evaluating(loaded.model, threads), Edits() as edits:
        pruner = Pruner(loaded, drawn, run)
        record: JsonObject = {
            "format_version": FORMAT_VERSION,
            "written_by": WRITTEN_BY,
            **loaded.identity(),
            "blocks": pruner.depth,
            "calibration": {
                "source": getattr(calibration, "name", None),
                "windows": len(drawn.windows),
                "tokens": sum(len(window) for window in drawn.windows),
                "seed": seed,
            },
        }
        record |= pruner.apply(plan, edits)
        edits.keep()
    pattern = _attention_pattern(loaded.model)
    if pattern != dense_pattern[: len(pattern)]:
        notice(
            "the blocks with a sliding window no longer follow the family's regular pattern. "
            "transformers reads it from layer_types, but a program that assumes it, as llama.cpp "
            "does for Gemma, will give wrong logits and no error"
        )
    return Pruned(loaded, record["removed"], record)


def _attention_pattern(model: Model) -> list[bool]:
    kinds = getattr(text_config(model), "layer_types", None) or []
    return [kind == "sliding_attention" for kind in kinds]
