"""Refuse, before it begins, work that cannot fit in the memory of a model's devices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from structlens_fast.runs.cost import BYTES_PER_GIGABYTE

if TYPE_CHECKING:
    from structlens_fast.models.types import Model

FLOAT32_BYTES = 4
# Estimates can be too high, so only work that is clearly too large is refused.
_SURE_SHARE_OF_AN_ESTIMATE = 0.8


def weight_bytes(model: Model) -> int:
    return sum(weight.nbytes for weight in model.parameters() if not weight.is_meta)


def room_beside(model: Model) -> float:
    """Return the bytes that are free on the model's GPUs, or else all that the host has."""
    import psutil
    import torch

    gpus = {weight.device for weight in model.parameters() if weight.is_cuda}
    if not gpus:  # weights that are mapped from a file can give way, so they are not counted
        return psutil.virtual_memory().total + psutil.swap_memory().total
    cached = sum(torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu) for gpu in gpus)
    return cached + sum(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus)


def check_room(model: Model, work: str, needed: float, advice: str) -> None:
    """Refuse `work` that needs too many bytes beside the weights. `advice` names a flag."""
    room = room_beside(model)
    if _SURE_SHARE_OF_AN_ESTIMATE * needed > room:
        raise ValueError(
            f"{work} needs about {needed / BYTES_PER_GIGABYTE:.3g} GB beside the weights, and "
            f"there is room for {room / BYTES_PER_GIGABYTE:.3g} GB; {advice}"
        )
