"""Cuts long texts into windows of tokens, each as long as the encoder's limit."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import NamedTuple

from structlens_fast._arrays import slices
from structlens_fast._sampling import draw
from structlens_fast._types import Messages, Text
from structlens_fast.models.text.encoder import Encoder, common_start
from structlens_fast.models.types import Ids

_CHARACTERS_PER_TOKEN = 6  # more than most text has, so that a piece fills its window
_CHARACTERS_AT_ONCE = 200_000
_LONGEST_WORD = 40
_LEAST_SHARE_OF_A_PIECE = 0.25  # passes over headings


class _Piece(NamedTuple):
    text: str
    is_first: bool


def _window_length(encoder: Encoder) -> int:
    if encoder.limit is None or encoder.limit < 2:
        raise ValueError(f"max_tokens must be at least 2, not {encoder.limit}")
    return encoder.limit


def _windows(encoder: Encoder, start: Ids, ids: Ids, end: Ids) -> list[Ids]:
    room = _window_length(encoder) - len(start) - len(end)
    if room < 1:
        raise ValueError(f"a limit of {encoder.limit} tokens leaves no room beside special ones")
    windows = [start + ids[run] + end for run in slices(len(ids), room)]
    return [window for window in windows if len(window) > 1]


def _piece_ids(encoder: Encoder, piece: _Piece) -> Ids:
    # Some tokenizers would put a second space before a piece that was cut off at one.
    return encoder.bare(piece.text) if piece.is_first else encoder.continuation("a", piece.text)


def _chat_windows(encoder: Encoder, chat: Messages) -> list[Ids]:
    """Each window starts with the prefix if the template does."""
    ids = encoder.opening(encoder.render(chat))
    start = ids[: common_start(encoder.prefix, ids)]
    return _windows(encoder, start, ids[len(start) :], [])


def all_windows(encoder: Encoder, texts: Sequence[Text], *, complete: bool = False) -> list[Ids]:
    """Consecutive windows of each text, with the prefix; and the suffix, if they are `complete`."""
    end = encoder.suffix if complete else []
    windows = []
    for text in texts:
        if not isinstance(text, str):
            windows += _chat_windows(encoder, text)
            continue
        ids = []
        for piece in _pieces(text, _CHARACTERS_AT_ONCE):
            ids += _piece_ids(encoder, piece)
        windows += _windows(encoder, encoder.prefix, ids, end)
    return windows


def _pieces(text: str, size: int) -> list[_Piece]:
    """Cut before a space where there is one, which leaves most tokenizers' tokens as they were."""
    pieces = []
    start = 0
    while start < len(text):
        space = text.find(" ", start + size, start + size + _LONGEST_WORD)
        end = space if space >= 0 else start + size
        pieces.append(_Piece(text[start:end], is_first=start == 0))
        start = end
    return pieces


def sampled_windows(encoder: Encoder, texts: Sequence[Text], count: int, seed: int) -> list[Ids]:
    """Up to `count` windows from all over the texts, shuffled. Little else is tokenised."""
    size = _window_length(encoder) * _CHARACTERS_PER_TOKEN
    pieces = [piece for text in texts if isinstance(text, str) for piece in _pieces(text, size)]
    if not all(isinstance(text, str) for text in texts):
        windows = draw(all_windows(encoder, draw(texts, count, seed)), count, seed)
    elif len(pieces) <= count:
        windows = draw(all_windows(encoder, texts), count, seed)
    else:
        leaves_enough = sorted(len(piece.text) for piece in pieces)[-count]
        shortest = min(int(size * _LEAST_SHARE_OF_A_PIECE), leaves_enough)
        windows = []
        for piece in draw([piece for piece in pieces if len(piece.text) >= shortest], count, seed):
            windows += _windows(encoder, encoder.prefix, _piece_ids(encoder, piece), [])[:1]
    if not windows:
        raise ValueError("the text is too short: it has fewer than two tokens")
    random.Random(seed).shuffle(windows)
    return windows
