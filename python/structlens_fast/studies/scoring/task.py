"""What a model is asked, whatever the kind of data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Protocol:
    """The options that decide what a model is asked. They are the arguments of `evaluate`."""

    shots: int = 5
    samples: int | None = 200
    max_tokens: int | None = None
    max_new_tokens: int = 512
    chat: bool = False
    seed: int = 42


class Task(NamedTuple):
    """What the model reads for each item, and the function that scores item i.

    Every item has a summed `loss` and the number of `tokens` that it covers.
    """

    inputs: Sequence[object]
    score: Callable[[int], dict[str, float]]
