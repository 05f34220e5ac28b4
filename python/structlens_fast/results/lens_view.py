"""What each layer predicts for one text (appendix D, Figure 13)."""

from __future__ import annotations

from dataclasses import dataclass

from structlens_fast._types import Floats


@dataclass(frozen=True, repr=False)
class LensView:
    """`predictions` and `probabilities` are [layers, tokens], for the text's last `tokens`.

    `answer_layer` is the first from which the top prediction after the text is always a label.
    """

    model: str
    tuned: bool
    tokens: list[str]
    predictions: list[list[str]]
    probabilities: Floats
    borders: list[int]
    answer_layer: int | None
