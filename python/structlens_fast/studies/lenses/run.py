"""`train_lens`: initialise a tuned lens in closed form, and train it on KL(model || lens)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from structlens_fast._checks import check_keywords
from structlens_fast._types import JsonObject, PathLike
from structlens_fast.data.texts import Texts, read_texts
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.models.architecture import refuse_encoder_decoder
from structlens_fast.models.edits import Edits, evaluating
from structlens_fast.models.lens import Affine, Lens
from structlens_fast.models.loading import Loading, ModelChoice
from structlens_fast.models.text.tokenizer import PromptOptions, PromptTokenizer
from structlens_fast.models.text.windows import all_windows
from structlens_fast.models.types import Dtype, ModelSource, TokenizerSource, Windows
from structlens_fast.runs.atomic_write import staged_folder, write_json
from structlens_fast.runs.run import fingerprint
from structlens_fast.studies.lenses.closed_form import Start, closed_form
from structlens_fast.studies.lenses.folder import (
    CHECKPOINT,
    FORMAT_VERSION,
    LENS_FOLDER,
    RECORD,
    check_lens_target,
)
from structlens_fast.studies.lenses.groups import layers_at_once
from structlens_fast.studies.lenses.training import (
    Checkpoint,
    FinishedLayer,
    Recipe,
    RecipeKeywords,
    Split,
    lens_kl,
    mean_kl,
    refine,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Few steps give a noisy correction. Shrinking it cuts the noise faster than the gain.
SHARES = (1.0, 0.5, 0.25)
_STANDARD_ERRORS_OF_A_REAL_GAIN = 2


def _between(start: Affine, trained: Affine, share: float) -> Affine:
    return Affine(start.weight.lerp(trained.weight, share), start.bias.lerp(trained.bias, share))


def keep_best(
    lens: Lens, start: Sequence[Affine], validation: Windows, progress: Progress
) -> list[float]:
    """Scale the lens's latest corrections by the best of `SHARES`, and return those shares.

    A share must beat the `start` clearly on the `validation` windows, or it could lose elsewhere.
    """
    first = len(lens.translators) - len(start)
    group = range(first, len(lens.translators))
    pairs = list(zip(start, lens.translators[first:], strict=True))
    kept = [0.0] * len(group)
    best_gains = torch.zeros(len(group))
    lens.translators[first:] = start
    if not validation:
        return kept
    at_start = lens_kl(lens, group, validation)
    for done, share in enumerate(SHARES, start=1):
        lens.translators[first:] = [_between(*pair, share) for pair in pairs]
        gains = at_start - lens_kl(lens, group, validation)
        standard_errors = gains.std(1) / gains.shape[1] ** 0.5
        for place, gain in enumerate(gains.mean(1)):
            is_real = gain > _STANDARD_ERRORS_OF_A_REAL_GAIN * standard_errors[place]
            if is_real and gain > best_gains[place]:
                best_gains[place] = gain
                kept[place] = share
        progress("choosing each layer's best", done, len(SHARES))
    lens.translators[first:] = [
        _between(*pair, share) for pair, share in zip(pairs, kept, strict=True)
    ]
    return kept


def _affines(layers: Sequence[Start | FinishedLayer]) -> list[Affine]:
    return [Affine(layer["weight"], layer["bias"]) for layer in layers]


@dataclass(frozen=True)
class _Trainer:
    """Trains a lens, one group of layers after another."""

    lens: Lens
    recipe: Recipe
    split: Split
    folder: Path
    settings: JsonObject
    progress: Progress

    def train(self) -> list[FinishedLayer]:
        size = layers_at_once(self.lens, max(len(ids) for ids in self.split.fit))
        finished = self._resume()
        while len(finished) < self.lens.depth:
            group = range(len(finished), min(len(finished) + size, self.lens.depth))
            finished = self._finish(self._begin(finished, group))
        return finished

    def _resume(self) -> list[FinishedLayer]:
        checkpoint = Checkpoint.load(self.folder, self.settings, self.lens.unembed.device)
        return self._finish(checkpoint) if checkpoint else []

    def _begin(self, finished: list[FinishedLayer], group: range) -> Checkpoint:
        lens = self.lens
        lens.translators = []
        scores = {"logit lens": mean_kl(lens, group, self.split.held_out)}
        start = closed_form(lens, group, self.split.fit, self.progress)
        lens.translators = _affines([*finished, *start])
        scores["closed form"] = mean_kl(lens, group, self.split.held_out)
        return Checkpoint(self.folder, self.settings, scores, start, finished=finished)

    def _finish(self, checkpoint: Checkpoint) -> list[FinishedLayer]:
        """Train and score the checkpoint's group, and return all the layers that are finished."""
        lens = self.lens
        finished = list(checkpoint.finished)
        trained = refine(lens, checkpoint, self.split.steps, self.recipe, self.progress)
        if not all(part.isfinite().all() for layer in trained for part in layer):
            self.delete_checkpoint()
            raise ValueError("training diverged; lower the learning rate")
        lens.translators = [*_affines(finished), *trained]
        shares = keep_best(lens, _affines(checkpoint.start), self.split.validation, self.progress)
        tuned = mean_kl(lens, checkpoint.group, self.split.held_out)
        if not all(math.isfinite(score) for score in tuned):
            self.delete_checkpoint()
            raise ValueError("the lens gives NaN or infinite scores; try a wider dtype")
        stages = {**checkpoint.scores, "tuned lens": tuned}
        for place, (weight, bias) in enumerate(lens.translators[len(finished) :]):
            scores = {stage: values[place] for stage, values in stages.items()}
            finished.append(
                FinishedLayer(
                    weight=weight.cpu(), bias=bias.cpu(), share=shares[place], scores=scores
                )
            )
        lens.translators = _affines(finished)
        self.progress("layers of the lens", len(finished), lens.depth)
        return finished

    def delete_checkpoint(self) -> None:
        (self.folder / CHECKPOINT).unlink(missing_ok=True)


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
    revision: str | None = None,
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
    model, tokenizer, revision, device, dtype, trust_remote_code, threads, progress
        As in `analyze`.
    data : str, path or iterable of str
        Texts, chats, or a source that `read_corpus` takes.
    out : path
        The lens's folder, which `Lens` and the tuned-lens package can read.
    overwrite : bool
        Replace an earlier lens in `out`. Other files there stay.
    **recipe_options
        `steps`, `tokens_per_step`, `learning_rate`, `weight_decay`, `momentum`, `whiten`,
        `fit_tokens`, `held_out_tokens`, `max_tokens` and `seed`, as the flags of `lens train`.

    Returns
    -------
    dict
        Each layer's held-out KL divergence, for "logit lens", "closed form" and "tuned lens".

    Examples
    --------
    >>> scores = sl.train_lens("distilbert/distilgpt2", "wiki.train.raw", "lens", steps=2)
    >>> scores["tuned lens"][0] < scores["logit lens"][0]
    True
    """
    check_keywords("train_lens", recipe_options, RecipeKeywords.__annotations__)
    recipe = Recipe(**recipe_options)
    folder = Path(out)
    check_lens_target(folder, overwrite)
    texts = read_texts(data, recipe.seed)
    loaded = ModelChoice(
        model, tokenizer, Loading(device, dtype, trust_remote_code, revision)
    ).open()
    refuse_encoder_decoder(loaded.model, "training a lens")
    loaded.predictor.check_causal()
    split = recipe.split(
        all_windows(PromptTokenizer.of(loaded, PromptOptions(max_tokens=recipe.max_tokens)), texts)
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
        trainer = _Trainer(lens, recipe, split, folder, settings, progress)
        layers = trainer.train()

    shares = [layer["share"] for layer in layers]
    scores = {stage: [layer["scores"][stage] for layer in layers] for stage in layers[0]["scores"]}
    if split.steps:
        _notice_no_gain(shares)
    with staged_folder(folder, LENS_FOLDER) as staging:
        lens.write(staging, loaded.name)
        write_json(staging / RECORD, {**settings, "held_out_kl": scores, "kept_shares": shares})
    trainer.delete_checkpoint()
    return scores
