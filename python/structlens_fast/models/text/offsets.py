"""Find the characters of a text that each word and each token covers."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from structlens_fast._types import Array, Integers
from structlens_fast.models.text.readable import running_pieces
from structlens_fast.models.types import Ids, Tokenizer

_APOSTROPHES = "'\u2019"
_JOINERS = "\u200c\u200d"
# Over the kinds of characters: letters with their marks and inner apostrophes, or one other sign.
_WORD = re.compile(r"l[lm]*(?:'l[lm]*)*|[^ ]m*")


class Span(NamedTuple):
    """The characters from `start` up to, but not including, `stop`."""

    start: int
    stop: int


@cache
def _kind(character: str) -> str:
    """Classify a character: l (letter or digit), m (mark), ' (apostrophe), space or o (other)."""
    category = unicodedata.category(character)
    if category.startswith("M") or character in _JOINERS:
        return "m"
    if character.isspace() or category in ("Cc", "Cf"):
        return " "
    if character in _APOSTROPHES:
        return "'"
    is_chinese = "IDEOGRAPH" in unicodedata.name(character, "")
    return "l" if character.isalnum() and not is_chinese else "o"


def word_spans(text: str) -> list[Span]:
    """Split a text into words: runs of letters and digits, Chinese characters, and signs."""
    kinds = "".join(_kind(character) for character in text)
    return [Span(*match.span()) for match in _WORD.finditer(kinds)]


@dataclass(frozen=True)
class TokenOffsets:
    """A text, and the span of characters of each token."""

    text: str
    starts: Integers
    stops: Integers

    @classmethod
    def of_ids(cls, tokenizer: Tokenizer, ids: Ids) -> TokenOffsets:
        """Find the offsets of token ids in the text that they decode to."""
        pieces = running_pieces(tokenizer, ids)
        lengths = np.array([len(piece) for piece in pieces], dtype=np.int64)
        stops = lengths.cumsum()
        return cls("".join(pieces), stops - lengths, stops)

    @classmethod
    def of_text(cls, tokenizer: Tokenizer, text: str) -> TokenOffsets:
        """Tokenise a text without special tokens, and return the offsets."""
        if tokenizer.is_fast:
            found = tokenizer(
                text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )
            offsets = np.array(found["offset_mapping"], dtype=np.int64).reshape(-1, 2)
            return cls(text, np.maximum.accumulate(offsets[:, 0]), offsets[:, 1])
        ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        decoded = cls.of_ids(tokenizer, ids)
        if decoded.text != text:
            raise ValueError("this tokenizer does not say where its tokens lie in the text")
        return decoded

    def last_tokens(self, words: list[Span]) -> Integers:
        """Return the index of each word's last token, or -1 for a word before all tokens."""
        return np.searchsorted(self.starts, [word.stop for word in words]).astype(np.int64) - 1

    def have_tokens(self, words: list[Span]) -> Array:
        """Mask the words that some token overlaps. A tokenizer may drop characters."""
        stops = np.append(self.stops, 0)  # for the index -1
        return stops[self.last_tokens(words)] > [word.start for word in words]

    def touching(self, span: Span) -> Array:
        """Mask the tokens that overlap the span."""
        # Some tokenizers give a token of white space no characters of its own.
        is_inside = (self.starts > span.start) | (self.stops > span.start)
        return is_inside & (self.starts < span.stop)


def special_ids(tokenizer: Tokenizer) -> set[int]:
    """Return the ids of special tokens such as BOS. The unknown token counts as text."""
    added = tokenizer.added_tokens_decoder
    ids = {*tokenizer.all_special_ids, *(id for id, token in added.items() if token.special)}
    if tokenizer.unk_token_id not in (tokenizer.bos_token_id, tokenizer.eos_token_id):
        ids.discard(tokenizer.unk_token_id)
    return ids
