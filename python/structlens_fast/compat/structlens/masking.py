"""The mask that keeps edges running forward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from structlens_fast.compat.structlens._torch import load_torch


def create_masks(num_nodes_per_layer: Sequence[int], device: Any = None) -> Any:
    """float32 [layers, m, m], m the largest count: -inf below the diagonal and 1 elsewhere."""
    torch, size = load_torch(), int(max(num_nodes_per_layer))
    mask = torch.full((size, size), -torch.inf, dtype=torch.float32, device=device).tril(-1) + 1
    return mask.repeat(len(num_nodes_per_layer), 1, 1)
