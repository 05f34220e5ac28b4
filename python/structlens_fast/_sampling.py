"""Seeded draws of items."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import TypeVar

from structlens_fast._checks import as_count

T = TypeVar("T")


def draw(items: Sequence[T], count: int | None, seed: int) -> list[T]:
    """Draw up to `count` items at random, and keep their order. None means all."""
    if count is None or as_count(count, "samples") >= len(items):
        return list(items)
    chosen = random.Random(seed).sample(range(len(items)), count)
    return [items[index] for index in sorted(chosen)]
