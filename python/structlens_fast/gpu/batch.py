"""The input and output types of both GPU implementations of forward trees."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from structlens_fast._types import Array, Floats, Heads

_CENTRE_SAMPLE = 31


class Trees(NamedTuple):
    """Heads and distances [items, n], and the items that another method has to build again."""

    heads: Heads
    distances: Floats
    unsettled: Array


def to_device(values: Array, states: torch.Tensor) -> torch.Tensor:
    """Copy to the device of `states`. On CUDA, this does not wait for queued work."""
    return torch.from_numpy(np.array(values)).to(states.device, non_blocking=states.is_cuda)


def centres(states: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """Return the median [items, d] of a sample of each item's rows. It ignores outliers."""
    spread = torch.arange(_CENTRE_SAMPLE, device=states.device) * lengths[:, None] // _CENTRE_SAMPLE
    items = torch.arange(len(states), device=states.device)[:, None]
    sample = states[items, spread].to(torch.promote_types(states.dtype, torch.float32))
    return sample.sort(1).values[:, _CENTRE_SAMPLE // 2].contiguous()
