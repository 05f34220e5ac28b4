"""The mask that keeps edges running forward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from structlens_fast.compat.structlens._torch import load_torch

if TYPE_CHECKING:
    import torch


def create_masks(
    num_nodes_per_layer: Sequence[int], device: torch.device | str | None = None
) -> torch.Tensor:
    """Return float32 masks [layers, m, m] for the largest count m: -inf below the diagonal."""
    torch = load_torch()
    size = int(max(num_nodes_per_layer))
    mask = torch.full((size, size), -torch.inf, dtype=torch.float32, device=device).tril(-1) + 1
    return mask.repeat(len(num_nodes_per_layer), 1, 1)
