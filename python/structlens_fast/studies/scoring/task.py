"""What a model is asked, whatever the kind of data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from structlens_fast._checks import as_count
from structlens_fast._types import JsonObject
from structlens_fast.models.text.encoder import Wording
from structlens_fast.runs.batches import Batch, one_by_one
from structlens_fast.storage.results_folder import Record, pack_json
from structlens_fast.studies.scoring.probes import Item

_LONGEST_EXAMPLE = 80  # characters


@dataclass(frozen=True)
class Protocol:
    """The options that decide what a model is asked. They are the arguments of `evaluate`."""

    shots: int = 5
    samples: int | None = 200
    max_tokens: int | None = None
    max_new_tokens: int = 512
    chat: bool = False
    seed: int = 42
    chat_options: Mapping[str, object] | None = None
    kl: bool = False
    probes: bool = False

    def __post_init__(self) -> None:
        as_count(self.shots, "shots", minimum=0)
        as_count(self.max_new_tokens, "max_new_tokens")
        if self.samples is not None:
            as_count(self.samples, "samples")
        if self.max_tokens is not None:
            as_count(self.max_tokens, "max_tokens", minimum=2)

    @property
    def wording(self) -> Wording:
        return Wording(self.chat, self.chat_options, self.max_tokens)

    def settings(self) -> JsonObject:
        settings = asdict(self)
        del settings["chat_options"]
        for name in ("kl", "probes"):  # a folder from before these options must still resume
            if not settings[name]:
                del settings[name]
        return settings | self.wording.settings()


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

    A task of running text also has each item with its scored tokens, as `predicted`.
    """

    inputs: Sequence[object]
    batches: list[Batch]
    score: Callable[[Batch], list[ItemScore]]
    predicted: Sequence[Item] = ()

    @classmethod
    def item_by_item(cls, inputs: Sequence[object], score: Callable[[int], ItemScore]) -> Task:
        return cls(inputs, one_by_one(len(inputs)), lambda batch: [score(item) for item in batch])
