"""Checks of plain arguments, with messages that show the offending value."""

from __future__ import annotations

import operator
import os
from collections.abc import Collection, Iterable

MAX_THREADS = 1024


def as_count(value: object, name: str, minimum: int = 1) -> int:
    """Check that `value` is an integer of at least `minimum`, and return it as an int."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    count = operator.index(value)
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {count}")
    return count


def check_choice(value: str, choices: Collection[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def check_keywords(function: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that is not `known`, as Python itself would in a call of `function`."""
    for keyword in given:
        if keyword not in known:
            raise TypeError(f"{function}() got an unexpected keyword argument {keyword!r}")


def thread_count(threads: int | None) -> int:
    """Check `threads`. For None, return the number of CPUs that this process may use."""
    if threads is not None:
        return min(as_count(threads, "threads"), MAX_THREADS)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
