"""Trains a tuned lens: a closed-form start, refined on KL(model || lens)."""

from __future__ import annotations

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.data.texts import Texts, read_texts
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.models.anatomy import refuse_encoder_decoder
from structlens_fast.models.edits import Edits, evaluating
from structlens_fast.models.lens import Lens
from structlens_fast.models.lens_files import Affine
from structlens_fast.models.loading import Loading, open_model
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.text.windows import all_windows
from structlens_fast.models.types import Dtype, ModelSource, TokenizerSource
from structlens_fast.runs.run import fingerprint
from structlens_fast.storage.files import staged_folder, write_json
from structlens_fast.storage.lens_folder import (
    FORMAT_VERSION,
    LENS_FOLDER,
    RECORD,
    check_lens_target,
)
from structlens_fast.studies.lenses.choice import keep_best
from structlens_fast.studies.lenses.closed_form import closed_form
from structlens_fast.studies.lenses.recipe import Recipe, RecipeKeywords, Split
from structlens_fast.studies.lenses.refinement import Checkpoint, mean_kl, refine

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _begin(
    lens: Lens, split: Split, folder: Path, settings: JsonObject, progress: Progress
) -> Checkpoint:
    scores = {"logit lens": mean_kl(lens, split.held_out)}
    checkpoint = Checkpoint(folder, settings, scores, closed_form(lens, split.fit, progress))
    lens.translators = _start_of(checkpoint)
    scores["closed form"] = mean_kl(lens, split.held_out)
    return checkpoint


def _start_of(checkpoint: Checkpoint) -> list[Affine]:
    return [Affine(layer["weight"], layer["bias"]) for layer in checkpoint.start]


def _notice_no_gain(shares: list[float]) -> None:
    if 0 in shares:
        notice(
            f"{shares.count(0)} of {len(shares)} layers keep their closed-form start, since "
            "training did not clearly improve them; try more data or steps, or a lower --lr"
        )


def train_lens(
    model: ModelSource,
    data: Texts,
    out: PathLike,
    *,
    tokenizer: TokenizerSource | None = None,
    overwrite: bool = False,
    device: str | None = None,
    dtype: Dtype | None = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
    **recipe_options: Unpack[RecipeKeywords],
) -> dict[str, list[float]]:
    """Train a tuned lens into the folder `out`. The same call resumes an interrupted run.

    Parameters
    ----------
    data : str, path or iterable of str
        Texts, chats, or a source that `read_corpus` takes.
    overwrite : bool
        Replace an earlier lens in `out`. Other files there stay.
    **recipe_options
        `steps`, `tokens_per_step`, `learning_rate`, `weight_decay`, `momentum`, `whiten`,
        `fit_tokens`, `held_out_tokens`, `max_tokens` and `seed`, as the flags of `lens train`.

    Returns
    -------
    dict
        For "logit lens", "closed form" and "tuned lens", each layer's held-out KL divergence.

    Notes
    -----
    The other arguments are those of `analyze`.
    """
    recipe = Recipe(**recipe_options)
    folder = Path(out)
    check_lens_target(folder, overwrite)
    texts = read_texts(data, recipe.seed)
    loaded = open_model(model, tokenizer, Loading(device, dtype, trust_remote_code))
    refuse_encoder_decoder(loaded.model, "training a lens")
    loaded.predictor.check_causal()
    split = recipe.split(
        all_windows(Encoder.of(loaded, Wording(max_tokens=recipe.max_tokens)), texts)
    )
    settings = {
        "format_version": FORMAT_VERSION,
        **loaded.identity(),
        **asdict(recipe),
        "inputs": fingerprint(split.identity),
    }

    with evaluating(loaded.model, threads), Edits() as frozen:
        for weight in loaded.model.parameters():
            frozen.set(weight, "requires_grad", False)
        lens = Lens(loaded.given)
        checkpoint = Checkpoint.load(folder, settings, lens.unembed.device)
        if checkpoint is None:
            checkpoint = _begin(lens, split, folder, settings, progress)
        refine(lens, checkpoint, split.steps, recipe, progress)
        if not all(part.isfinite().all() for layer in lens.translators for part in layer):
            checkpoint.delete()
            raise ValueError("training diverged; lower the learning rate")
        shares = keep_best(lens, _start_of(checkpoint), split.validation, progress)
        scores = {**checkpoint.scores, "tuned lens": mean_kl(lens, split.held_out)}

    if not all(math.isfinite(score) for score in scores["tuned lens"]):
        checkpoint.delete()
        raise ValueError("the lens gives NaN or infinite scores; try a wider dtype")
    if split.steps:
        _notice_no_gain(shares)
    with staged_folder(folder, LENS_FOLDER) as staging:
        lens.write(staging, loaded.name)
        write_json(staging / RECORD, {**settings, "held_out_kl": scores, "kept_shares": shares})
    checkpoint.delete()
    return scores
