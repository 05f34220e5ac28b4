"""Let a model write text of many kinds, for its own repair."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from structlens_fast._arrays import slices
from structlens_fast.feedback import Progress
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.types import Ids, Windows

OPENING_TOKENS = 6
# The search takes only the first few, so those differ most.
_OPENINGS = (
    '"I never said so," replied the old man',
    "import os\nimport sys\n\n\ndef",
    "LONDON (Reuters) - The government",
    "It was late in the evening when she",
    "class Node:\n    def __init__(self",
    "My dear friend,\n\nI have",
    "Theorem 1. Let $f$ be",
    "Police said on Tuesday that a man",
    "#include <stdio.h>\n\nint",
    "Abstract\n\nWe present a new method",
    "So I have been trying to fix my",
    "CHAPTER IV.\n\nThe next morning",
    "Ingredients:\n- 2 cups",
    "def parse(text, strict=False):",
    "In the spring of 1848, the",
    "Q: What is the difference between",
    "function update(state, action) {",
    "The patient was a 54-year-old",
    '"Why not?" she asked, and',
    "Section 2. The parties agree that",
    "A train leaves the station at 3",
    "# Installation\n\nTo install the",
    "I bought this for my daughter and",
    "Shares of the company fell sharply after",
    "La ville est connue pour son",
    "SELECT name, COUNT(*) FROM",
    "Die Geschichte der Stadt beginnt im",
    "When I was a child, my mother",
    "El gobierno anunció este lunes que",
    "近年来\uff0c随着科学技术的发展",
)

OWN_TEXT = "the model's own text"
SAMPLING_BATCH = 40


def opening_ids(prompt_tokenizer: PromptTokenizer) -> Windows:
    """Return the first tokens of each opening that the tokenizer can spell and the limit holds."""
    encoded = [prompt_tokenizer.encode_plain(text)[:OPENING_TOKENS] for text in _OPENINGS]
    whole = [prompt_tokenizer.prefix + ids for ids in encoded if len(ids) == OPENING_TOKENS]
    return [ids for ids in whole if 2 * len(ids) <= (prompt_tokenizer.limit or 0)]


def _draw_tokens(logits: torch.Tensor, uniform: torch.Tensor) -> Ids:
    """Pick for each row the token at which the cumulative probability passes `uniform`."""
    cumulative = logits.float().softmax(-1).cumsum(-1)
    thresholds = uniform[:, None].to(cumulative) * cumulative[:, -1:]
    return torch.count_nonzero(cumulative < thresholds, dim=-1).tolist()


def _sampling_batches(starts: Windows) -> Iterator[list[int]]:
    """Group the indices of starts that are equally long."""
    by_length = sorted(range(len(starts)), key=lambda index: len(starts[index]))
    for _, group in itertools.groupby(by_length, key=lambda index: len(starts[index])):
        indices = list(group)
        yield from (indices[batch] for batch in slices(len(indices), SAMPLING_BATCH))


def sampled_continuations(
    predictor: Predictor,
    starts: Windows,
    length: int,
    seed: int,
    progress: Progress,
    stage: str = OWN_TEXT,
) -> list[Ids]:
    """Continue each of the `starts` by `length` tokens, at temperature 1.

    Each token is picked by a number drawn beforehand, so the text is the same for every device and
    batch size. The predictor uses the model's cache only where that is right.
    """
    uniform = np.random.default_rng(seed).random((len(starts), length), np.float32)
    batches = list(_sampling_batches(starts))
    rows: dict[int, Ids] = {}
    for done, batch in enumerate(batches):
        current = predictor.read([starts[index] for index in batch], 1, keep=True)
        for at in range(length):
            tokens = _draw_tokens(current.logits[:, -1], torch.from_numpy(uniform[batch, at]))
            current = predictor.extend(current, [[token] for token in tokens])
            progress(stage, done * length + at + 1, len(batches) * length)
        rows.update(zip(batch, current.rows, strict=True))
    return [rows[index] for index in range(len(starts))]
