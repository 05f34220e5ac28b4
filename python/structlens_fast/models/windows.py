"""Cuts long texts into windows of tokens."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

from structlens_fast.data.corpus import sample
from structlens_fast.models.tokens import token_ids

_CHARACTERS_PER_TOKEN = 6  # more than most text has, so that a piece fills its window
_PIECE = 200_000  # characters tokenised at once


def all_windows(tokenizer: Any, texts: Sequence[str], length: int) -> list[list[int]]:
    """Consecutive windows of each text. Each starts as a text would, with any BOS token."""
    start = [i for i in token_ids(tokenizer, "a")[:1] if i == tokenizer.bos_token_id]
    if length < 2:
        raise ValueError(f"max_tokens must be at least 2, not {length}")
    windows, room = [], length - len(start)
    for text in texts:
        ids = [
            i for piece in _pieces(text, _PIECE) for i in token_ids(tokenizer, piece, special=False)
        ]
        windows += [start + ids[at : at + room] for at in range(0, len(ids), room)]
    return [window for window in windows if len(window) > 1]


def _pieces(text: str, size: int) -> list[str]:
    """Cut before a space where there is one, which leaves most tokenizers' tokens as they were."""
    pieces, at = [], 0
    while at < len(text):
        space = text.find(" ", at + size, at + size + 40)
        end = space if space >= 0 else at + size
        pieces.append(text[at:end])
        at = end
    return pieces


def sampled_windows(
    tokenizer: Any, texts: Sequence[str], length: int, count: int, seed: int
) -> list[list[int]]:
    """Up to `count` windows from all over the texts, shuffled. Little else is tokenised."""
    size = length * _CHARACTERS_PER_TOKEN
    pieces = [piece for text in texts for piece in _pieces(text, size)]
    if len(pieces) <= count:
        windows = sample(all_windows(tokenizer, texts, length), count, seed)
    else:
        shortest = min(size // 4, sorted(map(len, pieces))[-count])  # passes over headings
        chosen = sample([piece for piece in pieces if len(piece) >= shortest], count, seed)
        windows = [w for piece in chosen for w in all_windows(tokenizer, [piece], length)[:1]]
    if not windows:
        raise ValueError("the text is too short: it has fewer than two tokens")
    random.Random(seed).shuffle(windows)
    return windows
