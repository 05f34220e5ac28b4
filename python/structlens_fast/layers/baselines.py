"""The names of the runs and levels against which a result is judged."""

from __future__ import annotations

from collections.abc import Iterable

from structlens_fast._checks import check_choice

REAL_RUN = "real"
RANDOM_WEIGHTS = "random-weights"
SHUFFLED_TOKENS = "shuffled-tokens"
CONTROLS = (RANDOM_WEIGHTS, SHUFFLED_TOKENS)

#: In a diff: what one block changes, and how much the trees of unrelated texts differ.
ONE_BLOCK = "one block"
ANOTHER_TEXT = "another text"


def as_controls(controls: str | Iterable[str] | None) -> tuple[str, ...]:
    """Check the names of controls, and put them in their usual order."""
    names = [controls] if isinstance(controls, str) else list(controls or [])
    for name in names:
        check_choice(name, CONTROLS, "control")
    return tuple(name for name in CONTROLS if name in names)
