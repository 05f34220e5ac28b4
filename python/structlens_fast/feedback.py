"""How long work tells its caller what is happening."""

from __future__ import annotations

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


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return str(error).strip().partition("\n")[0]
