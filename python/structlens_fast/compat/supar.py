"""Replaces supar's `chuliu_edmonds`, `mst` and `eisner`. Scores are [dependent, head]."""

from __future__ import annotations

import numpy as np

from structlens_fast._arrays import as_array
from structlens_fast.about import needs_extra
from structlens_fast.compat import stanza
from structlens_fast.trees.arborescence import as_square, max_arborescence

with needs_extra("models"):
    import torch


def chuliu_edmonds(s: torch.Tensor) -> torch.Tensor:
    """Return the int64 heads [n] of the best tree under node 0."""
    return torch.from_numpy(stanza.chuliu_edmonds(s))


def mst(scores: torch.Tensor, mask: torch.Tensor, multiroot: bool = False) -> torch.Tensor:
    """Return the int64 heads [batch, n] of each sentence's best tree, padded with 0.

    `mask` [batch, n] is False in column 0 and on the right-hand padding. Node 0 has one child
    unless `multiroot`.
    """
    return _decode(scores, mask, multiroot, projective=False)


def eisner(scores: torch.Tensor, mask: torch.Tensor, multiroot: bool = False) -> torch.Tensor:
    """Return the heads of each sentence's best projective tree, in the form of `mst`."""
    return _decode(scores, mask, multiroot, projective=True)


def _decode(
    scores: torch.Tensor, mask: torch.Tensor, multiroot: bool, projective: bool
) -> torch.Tensor:
    array = as_square(scores, "scores", 3)
    words = as_array(mask, "mask").astype(bool)
    if words.shape != array.shape[:2]:
        raise ValueError(f"mask must have shape {list(array.shape[:2])}, not {list(words.shape)}")
    word_after_padding = words[:, 2:] & ~words[:, 1:-1]
    if word_after_padding.any():
        raise ValueError("mask must be False only in column 0 and on the right-hand padding")
    heads, _ = max_arborescence(
        array.swapaxes(1, 2),
        lengths=words[:, 1:].sum(1) + 1,
        root=0,
        single_child=not multiroot,
        projective=projective,
    )
    return torch.as_tensor(np.maximum(heads, 0), dtype=torch.int64, device=mask.device)
