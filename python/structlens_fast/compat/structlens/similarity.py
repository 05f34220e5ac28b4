"""Similarities between the tokens of each layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, runtime_checkable

from numpy.typing import ArrayLike

from structlens_fast._types import States
from structlens_fast.compat.structlens._torch import load_torch

if TYPE_CHECKING:
    import torch


@runtime_checkable
class SimilarityFunction(Protocol):
    """Maps representations [layers, n, d] to similarities [layers, n, n]."""

    def __call__(self, representations: States) -> ArrayLike: ...


def check_rank(representations: States) -> None:
    if representations.ndim != 3:
        shape = list(representations.shape)
        raise ValueError(f"representations must be 3-D, [layers, tokens, width], not {shape}")


def l2_distance(representations: ArrayLike) -> torch.Tensor:
    """Return the negated pairwise Euclidean distances, as a float32 tensor [layers, n, n]."""
    torch = load_torch()
    states = torch.as_tensor(representations).float()
    check_rank(states)
    return -torch.cdist(states, states)
