"""Tokens as text that a person can read."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from structlens_fast.models.types import Ids, Tokenizer

_REPLACEMENT_CHARACTER = "\ufffd"
_MOST_TOKENS_PER_CHARACTER = 4


def decode(tokenizer: Tokenizer, ids: Ids, *, skip_special: bool = False) -> str:
    return str(
        tokenizer.decode(ids, skip_special_tokens=skip_special, clean_up_tokenization_spaces=False)
    )


def token_texts(tokenizer: Tokenizer, ids: Ids) -> list[str]:
    """Each token decoded alone."""
    known = {token: decode(tokenizer, [token]) for token in set(ids)}
    return [known[token] for token in ids]


def readable_pieces(
    tokenizer: Tokenizer, ids: Ids, text: str, offsets: Sequence[tuple[int, int]]
) -> list[str]:
    """A character that is split over tokens goes to the first; the others are empty."""
    pieces = token_texts(tokenizer, ids)
    shown = 0
    for index, (start, end) in enumerate(offsets):
        if _REPLACEMENT_CHARACTER in pieces[index]:
            pieces[index] = text[max(start, shown) : end]
        shown = max(shown, end)
    return pieces


def readable_tail(tokenizer: Tokenizer, ids: Ids, count: int) -> list[str]:
    """The last `count` tokens as text. A split character goes to the token that completes it."""
    start = max(len(ids) - count, 0)
    lead_in = max(start - _MOST_TOKENS_PER_CHARACTER, 0)
    texts = [
        decode(tokenizer, ids[lead_in:end]).rstrip(_REPLACEMENT_CHARACTER)
        for end in range(start, len(ids) + 1)
    ]
    return [longer[len(shorter) :] for shorter, longer in itertools.pairwise(texts)]
