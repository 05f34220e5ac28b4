"""Finds identical rows. A row serves as a key only up to its next copy, so copies never tie."""

from __future__ import annotations

import numpy as np
import torch

from structlens_fast._arrays import slices
from structlens_fast.gpu.batch import to_device


def hash_factors(count: int, states: torch.Tensor) -> torch.Tensor:
    return to_device(np.random.default_rng(0).integers(2**62, size=count) * 2 + 1, states)


def last_uses(states: torch.Tensor, tile_tokens: int) -> torch.Tensor:
    """Find each row's next copy, or n. A copy that the hashes miss only causes a tie."""
    count, n, _ = states.shape
    hashes = torch.cat([_hash_rows(states[:, tile]) for tile in slices(n, tile_tokens)], 1)
    order = hashes.argsort(dim=1, stable=True)
    items = torch.arange(count, device=states.device)[:, None]
    last_use = torch.full_like(order, n)
    for tile in slices(n - 1, tile_tokens):
        rows = order[:, tile]
        following = order[:, 1:][:, tile]
        is_copy = (states[items, rows] == states[items, following]).all(2)
        last_use.scatter_(1, rows, torch.where(is_copy, following, n))
    return last_use


def _hash_rows(rows: torch.Tensor) -> torch.Tensor:
    word = torch.int16 if rows.element_size() == 2 else torch.int32
    words = (rows + 0.0).contiguous().view(word).long()  # adding zero turns -0.0 into 0.0
    return (words * hash_factors(words.shape[-1], rows)).sum(-1)
