"""The processes that torchrun starts. Outside it, there is one rank and nothing here does much."""

from __future__ import annotations

import atexit
import datetime
import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def world() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if "MASTER_ADDR" not in os.environ or os.environ.get("STRUCTLENS_FAST_SHARE") == "0":
        return 0, 1
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@cache
def _group() -> Any:
    """Results are small and on the CPU, so Gloo carries them whatever the caller's backend is."""
    import torch.distributed as distributed

    wait = datetime.timedelta(days=7)  # a resumed rank may have nothing left to do
    if distributed.is_initialized():
        return distributed.new_group(backend="gloo", timeout=wait)
    distributed.init_process_group("gloo", timeout=wait)
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    return None


def gather(value: T) -> list[T]:
    """Every rank's `value`, on every rank."""
    if world()[1] == 1:
        return [value]
    import torch.distributed as distributed

    values: list[Any] = [None] * world()[1]
    try:
        distributed.all_gather_object(values, value, group=_group())
    except RuntimeError as error:
        raise ConnectionError(
            "lost contact with another rank; repeat the run with the same results folder to resume"
        ) from error
    return values


def in_turn(action: Callable[[], T]) -> T:
    """Runs `action` on rank 0, then once on each other machine, then on the remaining ranks."""
    mine = 0 if world()[0] == 0 else 1 if os.environ.get("LOCAL_RANK") == "0" else 2
    for turn in range(3):
        failure = None
        try:
            if turn == mine:
                result = action()
        except (ValueError, OSError) as error:
            failure = error
        for reported in filter(None, gather(failure)):
            raise reported
    return result
