"""How a lens is trained, and which windows each stage gets."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from structlens_fast._checks import as_count
from structlens_fast.feedback import notice
from structlens_fast.models.types import Windows

_WINDOWS_PER_HELD_OUT = 5  # at most one in so many is held out
_STEPS_PER_WARM_UP_STEP = 10


class RecipeKeywords(TypedDict, total=False):
    """The fields of `Recipe`, as `train_lens` takes them."""

    steps: int
    tokens_per_step: int
    learning_rate: float
    weight_decay: float
    momentum: float
    whiten: bool
    fit_tokens: int
    held_out_tokens: int
    max_tokens: int
    seed: int


class Split(NamedTuple):
    held_out: Windows  # for the scores, and nothing else
    validation: Windows  # chooses each layer's best
    fit: Windows  # of the closed form
    steps: list[Windows]
    identity: list[Windows]  # by which a checkpoint knows its data


@dataclass(frozen=True)
class Recipe:
    """The paper's has 1,000 steps of 2^18 tokens, without whitening."""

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
        as_count(self.max_tokens, "max_tokens", minimum=2)
        for name in ("tokens_per_step", "fit_tokens", "held_out_tokens"):
            as_count(getattr(self, name), name)
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate}")
        if not self.weight_decay >= 0:
            raise ValueError(f"weight_decay must be at least 0, not {self.weight_decay}")
        if not 0 <= self.momentum < 1:
            raise ValueError(f"momentum must be at least 0 and below 1, not {self.momentum}")

    def learning_rate_at(self, step: int) -> float:
        """A short warm-up, and linear decay."""
        warm_up = min(1, _STEPS_PER_WARM_UP_STEP * (step + 1) / self.steps)
        return self.learning_rate * warm_up * (1 - step / self.steps)

    def split(self, windows: Windows) -> Split:
        if len(windows) < 2:
            raise ValueError(
                "the data is too short: it must fill more than one window of max_tokens"
            )
        shuffled = list(windows)
        random.Random(self.seed).shuffle(shuffled)
        mean_length = sum(len(ids) for ids in windows) / len(windows)
        held = min(
            math.ceil(self.held_out_tokens / mean_length),
            math.ceil(len(windows) / _WINDOWS_PER_HELD_OUT),
        )
        rest = shuffled[held:]
        validated = min(held, len(rest) - 1) if self.steps else 0
        training = rest[: len(rest) - validated]
        fitted = math.ceil(self.fit_tokens / mean_length)
        per_step = max(1, round(self.tokens_per_step / mean_length))
        wanted = fitted + per_step * self.steps
        if wanted > len(training):
            tokens = sum(len(ids) for ids in training)
            notice(
                f"the data runs out: it has {tokens:,} tokens to train on, and the recipe takes "
                f"{round(wanted * mean_length):,}, so they are used again"
            )
        steps: list[Windows] = [
            [training[index % len(training)] for index in range(start, start + per_step)]
            for start in range(fitted, wanted, per_step)
        ]
        return Split(
            held_out=shuffled[:held],
            validation=rest[len(training) :],
            fit=training[:fitted],
            steps=steps,
            identity=[shuffled[:held], rest[:fitted]],
        )
