"""Cuts long texts into windows of tokens, each as long as the encoder's limit."""

from __future__ import annotations

import random
from collections.abc import Sequence

from structlens_fast._arrays import slices
from structlens_fast._sampling import draw
from structlens_fast.models.text.encoder import Encoder
from structlens_fast.models.types import Ids

_CHARACTERS_PER_TOKEN = 6  # more than most text has, so that a piece fills its window
_CHARACTERS_AT_ONCE = 200_000
_LONGEST_WORD = 40
_LEAST_SHARE_OF_A_PIECE = 0.25  # passes over headings


def _window_length(encoder: Encoder) -> int:
    if encoder.limit is None or encoder.limit < 2:
        raise ValueError(f"max_tokens must be at least 2, not {encoder.limit}")
    return encoder.limit


def all_windows(encoder: Encoder, texts: Sequence[str]) -> list[Ids]:
    """Consecutive windows of each text. Each starts as a text would, with any BOS token."""
    first = encoder.ids("a")[:1]
    start = first if first == [encoder.tokenizer.bos_token_id] else []
    room = _window_length(encoder) - len(start)
    windows = []
    for text in texts:
        ids = []
        for piece in _pieces(text, _CHARACTERS_AT_ONCE):
            ids += encoder.bare(piece)
        windows += [start + ids[run] for run in slices(len(ids), room)]
    return [window for window in windows if len(window) > 1]


def _pieces(text: str, size: int) -> list[str]:
    """Cut before a space where there is one, which leaves most tokenizers' tokens as they were."""
    pieces = []
    start = 0
    while start < len(text):
        space = text.find(" ", start + size, start + size + _LONGEST_WORD)
        end = space if space >= 0 else start + size
        pieces.append(text[start:end])
        start = end
    return pieces


def sampled_windows(encoder: Encoder, texts: Sequence[str], count: int, seed: int) -> list[Ids]:
    """Up to `count` windows from all over the texts, shuffled. Little else is tokenised."""
    size = _window_length(encoder) * _CHARACTERS_PER_TOKEN
    pieces = [piece for text in texts for piece in _pieces(text, size)]
    if len(pieces) <= count:
        windows = draw(all_windows(encoder, texts), count, seed)
    else:
        leaves_enough = sorted(len(piece) for piece in pieces)[-count]
        shortest = min(int(size * _LEAST_SHARE_OF_A_PIECE), leaves_enough)
        windows = []
        for piece in draw([piece for piece in pieces if len(piece) >= shortest], count, seed):
            windows += all_windows(encoder, [piece])[:1]
    if not windows:
        raise ValueError("the text is too short: it has fewer than two tokens")
    random.Random(seed).shuffle(windows)
    return windows
