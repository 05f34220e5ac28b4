"""Forward trees on a device: in Triton if it passes a self-check, and in torch otherwise."""

from __future__ import annotations

import importlib.util
import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch

from structlens_fast import _core
from structlens_fast._types import Integers
from structlens_fast.feedback import notice
from structlens_fast.gpu.batch import Trees
from structlens_fast.gpu.plain import plain_trees

_LEAST_CAPABILITY = (8, 0)
_TRIAL_TOKENS = 150
_TRIAL_WIDTH = 320
_TRIAL_OFFSET = 8


def device_trees(states: torch.Tensor, lengths: Integers) -> Trees:
    """Build the trees of `states` [items, n, d]. Padding gets any head, and distance 0."""
    with _selected(states.device), torch.autocast(states.device.type, enabled=False):
        if not _can_fuse(states):
            return plain_trees(states, lengths)
        from structlens_fast.gpu.fused import fused_trees

        trees = fused_trees(states, lengths)
        for item in np.flatnonzero(trees.unsettled).tolist():
            one = slice(item, item + 1)
            again = plain_trees(states[one], lengths[one])
            trees.heads[one] = again.heads
            trees.distances[one] = again.distances
            trees.unsettled[one] = again.unsettled
        return trees


def _selected(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` the current one, since Triton launches there wherever its tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def _can_fuse(states: torch.Tensor) -> bool:
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if os.environ.get("STRUCTLENS_FAST_TRITON") == "0" or states.dtype == torch.float64:
        return False
    return (is_interpreted or suits_triton(states.device)) and triton_works(
        states.device, states.dtype
    )


def suits_triton(device: torch.device) -> bool:
    """Tell whether Triton would use a device's tensor cores. On a T4 it would not."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _LEAST_CAPABILITY


@cache
def triton_works(device: torch.device, dtype: torch.dtype) -> bool:
    """Check that the kernels compile for this device, and match the CPU on a hard input."""
    if importlib.util.find_spec("triton") is None:
        return False
    states = _trial_states().to(dtype)
    lengths = np.array([_TRIAL_TOKENS, _TRIAL_TOKENS // 4])
    heads, distances = _core.forward_trees(states.float().numpy(), lengths, True, 1)
    try:
        from structlens_fast.gpu.fused import fused_trees

        found = fused_trees(states.to(device), lengths)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton, its C compiler and the driver raise many types
        cause = f"cannot run on {device} ({type(error).__name__}: {error})"
    else:
        same_heads = (found.heads == heads)[heads >= 0].all()
        if same_heads and np.allclose(found.distances, distances) and not found.unsettled.any():
            return True
        cause = f"gave wrong trees in their trial on {device}"
    notice(f"the Triton kernels {cause}; trees are built in torch instead, exactly but more slowly")
    return False


def _trial_states() -> torch.Tensor:
    """Make states with repeats and near ties, on which float16 alone would go wrong."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(2, _TRIAL_TOKENS, _TRIAL_WIDTH)).astype(np.float32)
    states[0, ::3] += _TRIAL_OFFSET
    states[:, 10::10] = states[:, :1]
    return torch.from_numpy(states)
