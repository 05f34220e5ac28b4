"""What all scoring tasks share: their options, and the scores of one item."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import torch

from structlens_fast._checks import as_count, check_choice
from structlens_fast._types import JsonObject
from structlens_fast.data.items import Origin
from structlens_fast.evaluation.generation import row_slices, summed_loss, token_kl
from structlens_fast.evaluation.probes import ProbeItem
from structlens_fast.models.batches import Batch, one_by_one
from structlens_fast.models.options import PromptOptions
from structlens_fast.models.predictor import Predictor
from structlens_fast.storage.results_folder import Record, pack_json

GREEDY = "greedy"
LIKELIHOOD = "likelihood"
_USUAL_SHOTS = 5
_LONGEST_EXAMPLE = 80  # characters


class Outcome(NamedTuple):
    """Sums over an item's scored `tokens`. `kl` is KL(dense || model), in nats."""

    tokens: int
    loss: float
    kl: float
    agreeing: int


def item_logits(predictor: Predictor, item: ProbeItem) -> torch.Tensor:
    """Return the logits [scored tokens, vocabulary] that predict the item's scored tokens."""
    first = item.scored[0]
    logits = predictor.read([item.ids], len(item.ids) - first + 1).logits[0]
    rows = [at - first for at in item.scored]
    return logits[: len(rows)] if rows[-1] == len(rows) - 1 else logits[rows]  # a slice is no copy


def targets_of(item: ProbeItem) -> list[int]:
    return [item.ids[at] for at in item.scored]


def right_answers(item: ProbeItem, logits: torch.Tensor) -> int:
    """Count the scored tokens that are the top prediction in `logits`."""
    return int((logits.argmax(-1).cpu() == torch.tensor(targets_of(item))).sum())


def outcome_of(item: ProbeItem, logits: torch.Tensor, dense: torch.Tensor) -> Outcome:
    kl = 0.0
    agreeing = 0
    for rows in row_slices(logits):
        wanted = dense[rows].to(logits.device).float().log_softmax(-1)
        found = logits[rows].float().log_softmax(-1)
        kl += float(token_kl(wanted, found).sum())
        agreeing += int((wanted.argmax(-1) == found.argmax(-1)).sum())
    return Outcome(len(logits), summed_loss(logits, targets_of(item)), kl, agreeing)


@dataclass(frozen=True)
class ScoringOptions:
    """The options that decide what a model is asked. They are the arguments of `evaluate`."""

    scoring: str
    shots: int | None
    samples: int | None
    max_tokens: int | None
    max_new_tokens: int
    chat: bool
    seed: int
    chat_options: Mapping[str, object] | None
    kl: bool
    probes: bool

    def __post_init__(self) -> None:
        check_choice(self.scoring, (GREEDY, LIKELIHOOD), "scoring")
        if self.shots is not None:
            as_count(self.shots, "shots", minimum=0)
        if self.scoring == LIKELIHOOD and self.shots:
            raise ValueError("scoring by likelihood shows no solved examples, so it takes no shots")
        as_count(self.max_new_tokens, "max_new_tokens")
        if self.samples is not None:
            as_count(self.samples, "samples")
        if self.max_tokens is not None:
            as_count(self.max_tokens, "max_tokens", minimum=2)

    @property
    def prompt_options(self) -> PromptOptions:
        return PromptOptions(self.chat, self.chat_options, self.max_tokens)

    @property
    def shot_count(self) -> int:
        if self.shots is None:
            return _USUAL_SHOTS if self.scoring == GREEDY else 0
        return self.shots

    def settings(self) -> JsonObject:
        settings = asdict(self) | {"shots": self.shot_count}
        del settings["chat_options"]
        if self.scoring == GREEDY:  # which is what settings without it mean
            del settings["scoring"]
        return settings | self.prompt_options.settings()


class ItemScore(NamedTuple):
    """One item's summed `loss` over so many `tokens`, and its other measures by name.

    `unreadable` is what the model wrote, if that is not an answer in any form that we can read.
    """

    loss: float
    tokens: int
    measures: Mapping[str, float] = {}
    unreadable: str | None = None

    def to_record(self) -> Record:
        values = {"loss": self.loss, "tokens": self.tokens, **self.measures}
        record = {name: np.array(value, float) for name, value in values.items()}
        example = None if self.unreadable is None else self.unreadable[:_LONGEST_EXAMPLE]
        return {**record, "unreadable": pack_json(example)}


class Task(NamedTuple):
    """What the model reads for each item, and the function that scores one of the `batches`.

    A task of running text also has each item with its scored tokens, as `predicted`. One of
    questions has the key of each item's passage. `origins` say where each item was read.
    """

    inputs: Sequence[object]
    batches: list[Batch]
    score: Callable[[Batch], list[ItemScore]]
    predicted: Sequence[ProbeItem] = ()
    passages: Sequence[str] = ()
    origins: Sequence[Origin] = ()

    @classmethod
    def item_by_item(cls, inputs: Sequence[object], score: Callable[[int], ItemScore]) -> Task:
        return cls(inputs, one_by_one(len(inputs)), lambda batch: [score(item) for item in batch])
