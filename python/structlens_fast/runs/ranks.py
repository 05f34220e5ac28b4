"""The processes that torchrun starts. Outside it, there is one rank and nothing here does much."""

from __future__ import annotations

import atexit
import datetime
import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

T = TypeVar("T")

_LONGEST_WAIT = datetime.timedelta(days=7)  # a resumed rank may have nothing left to do
_TURNS = ("leader", "first on its machine", "others")


class World(NamedTuple):
    rank: int
    size: int


def world() -> World:
    if "MASTER_ADDR" not in os.environ or os.environ.get("STRUCTLENS_FAST_SHARE") == "0":
        return World(rank=0, size=1)
    return World(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))


def is_leader() -> bool:
    """Whether this is the process that prints, and writes what is shared."""
    return world().rank == 0


@cache
def _group() -> ProcessGroup | None:
    """Results are small and on the CPU, so Gloo carries them whatever the caller's backend is."""
    from torch import distributed

    if distributed.is_initialized():
        return distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)

    def close() -> None:
        if distributed.is_initialized():
            distributed.destroy_process_group()

    distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
    atexit.register(close)
    return None


def gather(value: T) -> list[T]:
    """Every rank's `value`, on every rank."""
    values = [value] * world().size
    if len(values) == 1:
        return values
    from torch import distributed

    try:
        distributed.all_gather_object(values, value, group=_group())
    except RuntimeError as error:
        raise ConnectionError(
            "lost contact with another rank; repeat the run with the same results folder to resume"
        ) from error
    return values


def _own_turn() -> str:
    if is_leader():
        return "leader"
    return "first on its machine" if os.environ.get("LOCAL_RANK") == "0" else "others"


def in_turn(action: Callable[[], T]) -> T:
    """Runs `action` on rank 0, then once on each other machine, then on the remaining ranks."""
    for turn in _TURNS:
        failure = None
        try:
            if turn == _own_turn():
                result = action()
        except (ValueError, OSError) as error:
            failure = error
        for reported in gather(failure):
            if reported is not None:
                raise reported
    return result
