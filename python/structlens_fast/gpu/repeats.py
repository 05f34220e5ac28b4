"""Finds identical rows, so that a token that is repeated is compared only once."""

from __future__ import annotations

import numpy as np
import torch

from structlens_fast._types import Integers


def first_copies(states: torch.Tensor, tile_rows: int) -> Integers | None:
    """For each row, the first that equals it. None if two different rows share a 64-bit hash."""
    tiles = states.split(tile_rows)
    hashes = torch.cat([_hash_rows(tile) for tile in tiles]).numpy(force=True)
    _, first_with_hash, group = np.unique(hashes, return_index=True, return_inverse=True)
    first = first_with_hash[group]
    if len(first_with_hash) == len(states):
        return first
    originals = torch.as_tensor(first, device=states.device).split(tile_rows)
    for tile, indices in zip(tiles, originals, strict=True):
        if not torch.equal(tile, states[indices]):
            return None
    return first


def _hash_rows(rows: torch.Tensor) -> torch.Tensor:
    word = torch.int16 if rows.element_size() == 2 else torch.int32
    words = (rows + 0.0).contiguous().view(word).long()  # adding zero turns -0.0 into 0.0
    factors = np.random.default_rng(0).integers(2**63, size=words.shape[1])
    return (words * torch.as_tensor(factors, device=rows.device)).sum(1)


def latest_copy_before(first: Integers, originals: Integers, tokens: Integers) -> Integers:
    """For each of `tokens`, the last earlier copy of the matching one of `originals`."""
    n = len(first)
    by_group_then_position = np.sort(first * n + np.arange(n))
    following = np.searchsorted(by_group_then_position, originals * n + tokens)
    return by_group_then_position[following - 1] % n
