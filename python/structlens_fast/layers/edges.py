"""What each layer's edges join."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from structlens_fast._types import Floats, Heads, Integers


class EdgeKind(IntEnum):
    """An edge is of the first kind that fits its head."""

    ROOT = 0
    COPY = 1
    PREVIOUS = 2
    OTHER = 3


class EdgeCurves(NamedTuple):
    """Per layer: each kind's share of the edges, and their median length. NaN without edges."""

    to_root: Floats
    to_copy: Floats
    to_previous: Floats
    to_other: Floats
    median_length: Floats


def first_copies(labels: Sequence[Hashable]) -> Integers:
    """For each node, the first with its label."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(label, node) for node, label in enumerate(labels)])


def edge_curves(heads: Heads, labels: Sequence[Hashable]) -> EdgeCurves:
    """For `heads` [layers, n], rooted at node 0. Nodes with equal `labels` are copies."""
    if heads.shape[1] < 2:
        return EdgeCurves(*np.full((len(EdgeCurves._fields), len(heads)), np.nan))
    copies = first_copies(labels)
    nodes = np.arange(1, heads.shape[1])
    above = heads[:, 1:]
    fits = [above == 0, copies[above] == copies[nodes], above == nodes - 1]
    kinds = np.select(fits, [EdgeKind.ROOT, EdgeKind.COPY, EdgeKind.PREVIOUS], EdgeKind.OTHER)
    root, copy, previous, other = ((kinds == kind).mean(1) for kind in EdgeKind)
    return EdgeCurves(root, copy, previous, other, np.median(abs(nodes - above), axis=1))
