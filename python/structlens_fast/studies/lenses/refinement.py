"""Refines a lens on KL(model || lens), with checkpoints to resume from."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from structlens_fast._arrays import slices
from structlens_fast._types import JsonObject
from structlens_fast.feedback import Progress
from structlens_fast.models.lens import Lens
from structlens_fast.models.types import Kwargs, Windows
from structlens_fast.storage.files import staged_file
from structlens_fast.storage.lens_folder import CHECKPOINT
from structlens_fast.studies.lenses.closed_form import Start, Translator, window_layers
from structlens_fast.studies.lenses.recipe import Recipe

SECONDS_BETWEEN_CHECKPOINTS = 60
_LOGIT_ROWS = 256  # tokens whose logits exist at once
_FLOAT16_DIVISOR = 2**-8
_SECOND_MOMENTUM = 0.999


@dataclass
class Checkpoint:
    """A training run before its step `step`. The file holds a dict of these fields."""

    folder: Path
    settings: JsonObject
    scores: dict[str, list[float]]
    start: list[Start]
    step: int = 0
    corrections: Kwargs | None = None
    optimiser: Kwargs | None = None

    @classmethod
    def load(cls, folder: Path, settings: JsonObject, device: torch.device) -> Checkpoint | None:
        """The folder's checkpoint, if it has one. It must be of a run with these settings."""
        path = folder / CHECKPOINT
        if not path.exists():
            return None
        try:
            checkpoint = cls(folder, **torch.load(path, map_location=device, weights_only=True))
            changed = [key for key in settings if checkpoint.settings.get(key) != settings[key]]
        except Exception as error:  # torch and zipfile raise several types
            raise ValueError(f"{path} is damaged or not a lens's; choose a new folder") from error
        if changed:
            raise FileExistsError(
                f"{folder} holds a run with another {changed[0]}; choose a new folder"
            )
        return checkpoint

    def save(self) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "folder"}
        self.folder.mkdir(parents=True, exist_ok=True)
        with staged_file(self.folder / CHECKPOINT) as staging, staging.open("wb") as file:
            torch.save(fields, file)

    def delete(self) -> None:
        (self.folder / CHECKPOINT).unlink(missing_ok=True)


class _Piece(NamedTuple):
    """A few tokens: their layers below the last, and the model's log probabilities."""

    layers: list[torch.Tensor]
    log_probabilities: torch.Tensor


def _pieces(lens: Lens, windows: Windows) -> Iterator[_Piece]:
    for *inner, last in window_layers(lens, windows):
        for rows in slices(len(last), _LOGIT_ROWS):
            log_probabilities = lens.unembed(last[rows]).log_softmax(-1)
            yield _Piece([states[rows] for states in inner], log_probabilities)


def token_kl(lens: Lens, windows: Windows) -> torch.Tensor:
    """[layers below the last, tokens]: KL(model || lens) in nats."""
    parts = []
    for piece in _pieces(lens, windows):
        probabilities = piece.log_probabilities.exp()
        by_layer = []
        for layer, states in enumerate(piece.layers):
            log_ratio = piece.log_probabilities - lens(states, layer).log_softmax(-1)
            by_layer.append((probabilities * log_ratio).sum(-1))
        parts.append(torch.stack(by_layer))
    return torch.cat(parts, dim=1).cpu().double()


def mean_kl(lens: Lens, windows: Windows) -> list[float]:
    return token_kl(lens, windows).mean(1).tolist()


def _accumulate_gradients(lens: Lens, translators: list[Translator], windows: Windows) -> None:
    # Divided by the tokens, most of a gradient would underflow on its way through a float16 head.
    tokens = sum(len(ids) for ids in windows)
    divisor = _FLOAT16_DIVISOR if lens.unembed.model.dtype == torch.float16 else tokens
    for piece in _pieces(lens, windows):
        probabilities = piece.log_probabilities.exp_()
        for translator, states in zip(translators, piece.layers, strict=True):
            with torch.enable_grad():
                logits = lens.unembed(translator(states))
            # The gradient of the KL divergence with respect to the logits.
            logits.backward(logits.softmax(-1).sub_(probabilities).div_(divisor))
    for translator in translators:
        for weight in translator.parameters():
            assert weight.grad is not None
            weight.grad *= divisor / tokens


def refine(
    lens: Lens, checkpoint: Checkpoint, steps: Sequence[Windows], recipe: Recipe, progress: Progress
) -> None:
    """Takes the steps that remain, and gives `lens` the result."""
    translators = [Translator(start, recipe.whiten) for start in checkpoint.start]
    corrections = torch.nn.ModuleList(translators)
    optimiser = torch.optim.AdamW(
        corrections.parameters(),
        betas=(float(recipe.momentum), _SECOND_MOMENTUM),
        weight_decay=recipe.weight_decay,
    )
    if checkpoint.corrections is not None and checkpoint.optimiser is not None:
        corrections.load_state_dict(checkpoint.corrections)
        optimiser.load_state_dict(checkpoint.optimiser)
    next_save = time.monotonic()
    for step in range(checkpoint.step, len(steps)):
        if time.monotonic() >= next_save:
            checkpoint.step = step
            checkpoint.corrections = corrections.state_dict()
            checkpoint.optimiser = optimiser.state_dict()
            checkpoint.save()
            next_save = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        optimiser.param_groups[0]["lr"] = recipe.learning_rate_at(step)
        optimiser.zero_grad()
        _accumulate_gradients(lens, translators, steps[step])
        optimiser.step()
        progress("training", step + 1, len(steps))
    lens.translators = [translator.folded() for translator in translators]
