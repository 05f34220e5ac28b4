"""Replaces `allennlp.nn.chu_liu_edmonds`."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._checks import as_count
from structlens_fast._types import Heads
from structlens_fast.compat._missing import solve_without
from structlens_fast.trees.arborescence import as_square


def decode_mst(
    energy: ArrayLike, length: int, has_labels: bool = True
) -> tuple[Heads, Heads | None]:
    """Return the heads and labels of the best tree under node 0, padded to the input's width.

    `energy` is [label, head, dependent], or [head, dependent] without labels, and `length` counts
    the root. NaN is no edge. The root's head is -1; padded heads are 0 and padded labels 1.
    """
    array = as_square(energy, "energy", 3 if has_labels else 2)
    length = as_count(length, "length")
    best = np.fmax.reduce(array, axis=0) if has_labels else array
    heads, _ = solve_without(np.isnan, best, lengths=length, root=0)
    heads[length:] = 0
    heads[0] = -1
    if not has_labels:
        return heads, None
    words = np.arange(1, length)
    is_best_label = array[:, heads[words], words] == best[heads[words], words]
    labels = np.ones_like(heads)
    labels[words] = is_best_label.argmax(axis=0)
    return heads, labels
