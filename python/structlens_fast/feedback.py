"""How long work tells its caller what is happening."""

from __future__ import annotations

import unicodedata
import warnings
from collections.abc import Callable
from typing import TypeAlias

#: Called with a stage's name, the steps done and the steps in all.
Progress: TypeAlias = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """The default: say nothing."""


class Notice(UserWarning):
    """The work went on, but not quite as asked: a text was cut, say."""


def notice(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=3)


# These hold emoji and the letters of some scripts together: the two joiners, and flags' tags.
_JOINERS = {"\u200c", "\u200d", *map(chr, range(0xE0020, 0xE0080))}


def _is_shown(character: str) -> bool:
    is_newer_than_python = unicodedata.category(character) == "Cn"
    return character.isprintable() or character in _JOINERS or is_newer_than_python


def printable(text: str) -> str:
    """`text` with control characters spelled out, as `\\n`, so that a terminal cannot obey them."""
    return "".join(
        character if _is_shown(character) else character.encode("unicode_escape").decode()
        for character in text
    )


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return str(error).strip().partition("\n")[0]
