"""What `lens show` displays: each layer's top predictions for one text."""

from __future__ import annotations

from dataclasses import dataclass

from structlens_fast._types import Floats


@dataclass(frozen=True, repr=False)
class LensView:
    """The top `predictions` and their `probabilities` [layers, tokens] for a text's last `tokens`.

    `answer_layer` is the first from which the top prediction after the text is always a label.
    """

    model: str
    tuned: bool
    tokens: list[str]
    predictions: list[list[str]]
    probabilities: Floats
    borders: list[int]
    answer_layer: int | None
