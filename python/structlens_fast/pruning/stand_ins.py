"""Linear maps that stand in for removed blocks, so that the search can foresee the repair.

Some blocks do much that is easy to replace, and others little that nothing else can do. Skipping a
block confuses the two. Its best linear map leaves only the part that a repair finds hard.
"""

from __future__ import annotations

from functools import partial

import torch

from structlens_fast.evaluation.partial_forward import BlockRunner, StandIn
from structlens_fast.feedback import Progress
from structlens_fast.models.types import Windows
from structlens_fast.pruning.activation_cache import ActivationCache
from structlens_fast.pruning.regression import Regression

_RIDGE = 0.5  # in tokens per feature


def _with_ones(state: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(state.float(), (0, 1), value=1)


def _add_update(weights: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    return (state + _with_ones(state) @ weights.to(state.device)).to(state.dtype)


def fit_stand_ins(runner: BlockRunner, windows: Windows, progress: Progress) -> list[StandIn]:
    """Fit each block's stand-in, in one pass of the dense model. The maps stay on the host."""
    cache = ActivationCache.at_start(runner, windows)
    stand_ins: list[StandIn] = []
    for block in range(runner.depth):
        inputs = list(cache.states)
        cache.advance_to(block + 1)
        regression = Regression(cache.tokens, _RIDGE)
        for state, output in zip(inputs, cache.states, strict=True):
            regression.add(_with_ones(state.to(output.device)).flatten(0, -2), state, output)
        stand_ins.append(partial(_add_update, regression.solution().cpu()))
        progress("stand-ins", block + 1, runner.depth)
    return stand_ins
