"""The words of a text. They owe nothing to a tokenizer, so two models share them."""

from __future__ import annotations

import re
import unicodedata
from functools import cache
from typing import NamedTuple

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
    """l for a letter or digit, m for a mark, ' for an apostrophe, a space, or o for any other."""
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
    """A word is a run of letters and digits, one Chinese character, or one other sign."""
    kinds = "".join(_kind(character) for character in text)
    return [Span(*match.span()) for match in _WORD.finditer(kinds)]
