"""Trains a tuned lens: a closed-form start, refined on KL(model || lens)."""

from __future__ import annotations

import json
import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from structlens_fast.data.corpus import read_texts
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.models.anatomy import refuse_encoder_decoder
from structlens_fast.models.edits import Edits
from structlens_fast.models.lens import Lens
from structlens_fast.models.loading import evaluating, open_model
from structlens_fast.models.tokens import digest, token_limit
from structlens_fast.models.windows import all_windows
from structlens_fast.storage.files import PathLike, staged_file, staged_folder
from structlens_fast.storage.lens_folder import CHECKPOINT, LENS_FOLDER, RECORD, check_lens_target
from structlens_fast.studies.lens_fit import Translator, closed_form
from structlens_fast.trees.inputs import as_count

FORMAT_VERSION = 1
SECONDS_BETWEEN_CHECKPOINTS = 60
LOGIT_ROWS = 256  # tokens whose logits exist at once

Windows = Sequence[list[int]]


@dataclass(frozen=True)
class Recipe:
    """How a lens is trained. The paper's has 1,000 steps of 2^18 tokens, without whitening."""

    steps: int = 60
    tokens_per_step: int = 512
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    momentum: float = 0.9
    whiten: bool = True
    fit_tokens: int = 65_536
    held_out_tokens: int = 2048
    max_tokens: int = 256
    seed: int = 42

    def __post_init__(self) -> None:
        as_count(self.steps, "steps", minimum=0)
        for name in ("tokens_per_step", "fit_tokens", "held_out_tokens", "max_tokens"):
            as_count(getattr(self, name), name)
        if not (
            0 < self.learning_rate < math.inf and self.weight_decay >= 0 and 0 <= self.momentum < 1
        ):
            raise ValueError(
                "learning_rate must be positive, weight_decay at least 0, and momentum in [0, 1)"
            )


def _pieces(lens: Lens, windows: Windows) -> Iterator[tuple[list[torch.Tensor], torch.Tensor]]:
    """A few tokens at a time: their inner layers, and the model's log probabilities."""
    for ids in windows:
        layers = [
            x[0].to(lens.unembed.device).float().split(LOGIT_ROWS) for x in lens.states([ids])
        ]
        for *inner, last in zip(*layers, strict=True):
            yield inner, lens.unembed(last).log_softmax(-1)


def held_out_kl(lens: Lens, windows: Windows) -> list[float]:
    """Per layer below the last, the mean KL(model || lens) in nats."""
    totals = [0.0] * lens.depth
    for layers, model in _pieces(lens, windows):
        probabilities = model.exp()
        for layer, states in enumerate(layers):
            totals[layer] += float(
                (probabilities * (model - lens(states, layer).log_softmax(-1))).sum()
            )
    return [total / sum(map(len, windows)) for total in totals]


def _accumulate(lens: Lens, translators: Any, windows: Windows) -> None:
    tokens = sum(map(len, windows))
    for layers, model in _pieces(lens, windows):
        probabilities = model.exp_()
        for translator, states in zip(translators, layers, strict=True):
            with torch.enable_grad():
                logits = lens.unembed(translator(states))
            # The gradient of the KL divergence with respect to the logits.
            logits.backward(logits.softmax(-1).sub_(probabilities).div_(tokens))


def _split(windows: list[list[int]], recipe: Recipe) -> tuple[Windows, Windows, list[Windows]]:
    """The held-out windows, those of the closed-form fit, and those of each step."""
    if len(windows) < 2:
        raise ValueError("the data is too short: it must fill more than one window of max_tokens")
    random.Random(recipe.seed).shuffle(windows)
    typical = sum(map(len, windows)) / len(windows)
    held = min(math.ceil(recipe.held_out_tokens / typical), math.ceil(len(windows) / 5))
    held_out, rest = windows[:held], windows[held:]
    fitted, each = (
        math.ceil(recipe.fit_tokens / typical),
        max(1, round(recipe.tokens_per_step / typical)),
    )
    if (wanted := fitted + each * recipe.steps) > len(rest):
        notice(
            f"the data runs out: it has {sum(map(len, rest)):,} tokens to train on, and the recipe "
            f"takes {round(wanted * typical):,}, so they are used again"
        )
    starts = range(fitted, wanted, each)
    return (
        held_out,
        rest[:fitted],
        [[rest[(at + i) % len(rest)] for i in range(each)] for at in starts],
    )


def _resumable(folder: Path, settings: dict[str, Any], device: Any) -> dict[str, Any] | None:
    if not (folder / CHECKPOINT).exists():
        return None
    try:
        state = torch.load(folder / CHECKPOINT, map_location=device, weights_only=True)
        changed = [key for key, value in settings.items() if state["settings"].get(key) != value]
    except Exception as error:  # torch and zipfile raise several types
        raise ValueError(
            f"{folder / CHECKPOINT} is damaged or not a lens's; choose a new folder"
        ) from error
    if changed:
        raise FileExistsError(
            f"{folder} holds a run with another {changed[0]}; choose a new folder"
        )
    return state


def _refine(
    lens: Lens,
    state: dict[str, Any],
    steps: list[Windows],
    recipe: Recipe,
    folder: Path,
    progress: Progress,
) -> None:
    translators = torch.nn.ModuleList(Translator(start, recipe.whiten) for start in state["start"])
    optimiser = torch.optim.AdamW(
        translators.parameters(), betas=(recipe.momentum, 0.999), weight_decay=recipe.weight_decay
    )
    if "optimiser" in state:
        translators.load_state_dict(state["corrections"])
        optimiser.load_state_dict(state["optimiser"])
    due = 0.0
    for step in range(state["step"], len(steps)):
        if time.monotonic() >= due:
            state |= {
                "step": step,
                "corrections": translators.state_dict(),
                "optimiser": optimiser.state_dict(),
            }
            with staged_file(folder / CHECKPOINT) as staging:
                torch.save(state, staging)
            due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        warm_up = min(1, 10 * (step + 1) / len(steps))
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * warm_up * (1 - step / len(steps))
        optimiser.zero_grad()
        _accumulate(lens, translators, steps[step])
        optimiser.step()
        progress("training", step + 1, len(steps))
    lens.translators = [translator.folded() for translator in translators]  # type: ignore[operator]


def train_lens(
    model: Any,
    data: Any,
    out: PathLike,
    *,
    tokenizer: Any = None,
    overwrite: bool = False,
    device: str | None = None,
    dtype: Any = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
    **recipe_options: Any,
) -> dict[str, list[float]]:
    """Train a tuned lens into the folder `out`. The same call resumes an interrupted run.

    `data` is texts, or a source that `read_corpus` takes. The other keywords are the fields of
    `Recipe`, and those of `analyze`.

    Returns
    -------
    dict
        For "logit lens", "closed form" and "tuned lens", each layer's held-out KL divergence.
    """
    recipe, folder = Recipe(**recipe_options), Path(out)
    check_lens_target(folder, overwrite)
    texts = read_texts(data, recipe.seed)
    loaded = open_model(
        model, tokenizer, device=device, dtype=dtype, trust_remote_code=trust_remote_code
    )
    refuse_encoder_decoder(loaded.model, "training a lens")
    length = token_limit(loaded.model, recipe.max_tokens) or recipe.max_tokens
    held_out, fit, steps = _split(all_windows(loaded.tokenizer, texts, length), recipe)
    settings = {
        "format_version": FORMAT_VERSION,
        **loaded.identity(),
        **asdict(recipe),
        "inputs": digest([held_out, fit]),
    }
    with evaluating(loaded.model, threads), Edits() as frozen:
        for weight in loaded.model.parameters():
            frozen.set(weight, "requires_grad", False)
        lens = Lens(loaded.model)
        state = _resumable(folder, settings, lens.unembed.device)
        if state is None:
            scores = {"logit lens": held_out_kl(lens, held_out)}
            start = closed_form(lens, fit, progress)
            lens.translators = [(layer["weight"], layer["bias"]) for layer in start]
            scores["closed form"] = held_out_kl(lens, held_out)
            state = {"settings": settings, "scores": scores, "start": start, "step": 0}
        folder.mkdir(parents=True, exist_ok=True)
        _refine(lens, state, steps, recipe, folder, progress)
        scores = state["scores"] | {"tuned lens": held_out_kl(lens, held_out)}
    if not all(map(math.isfinite, scores["tuned lens"])):
        (folder / CHECKPOINT).unlink(missing_ok=True)
        raise ValueError("training diverged; lower the learning rate")
    pairs = zip(scores["closed form"], scores["tuned lens"], strict=True)
    if steps and (worse := sum(after > before for before, after in pairs)):
        notice(
            f"training left {worse} of {len(scores['tuned lens'])} layers worse than their "
            "closed-form start; take more steps or more tokens per step, or lower the learning rate"
        )
    with staged_folder(folder, LENS_FOLDER) as staging:
        lens.write(staging, loaded.name)
        (staging / RECORD).write_text(
            json.dumps({**settings, "held_out_kl": scores}, indent=2) + "\n"
        )
    (folder / CHECKPOINT).unlink(missing_ok=True)
    return scores
