"""Detect that one token, or a prefix that the samples share, dominates an analysis."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np

from structlens_fast.stats import mean_of_defined
from structlens_fast.studies.analysis.result import Sample
from structlens_fast.studies.analysis.structure import Structure

_MOST = 0.5
_FEWEST_TOKENS = 8  # among fewer, one token often holds half of the variance by chance


class Outlier(NamedTuple):
    """A token that holds most of the variance in some `layers`.

    `blocks` are the blocks at which its dominance begins or ends. `position` is its place in the
    model's input, or None if that varies between samples.
    """

    position: int | None
    layers: list[int]
    blocks: list[int]
    peak_share: float


class SharedStart(NamedTuple):
    """The shares of all tokens, and of the top subtrees, that lie in a shared prefix."""

    tokens: float
    subtrees: float


def find_outlier(samples: list[Sample]) -> Outlier | None:
    """Find a token that holds more than half of the variance in some layers."""
    shares = []
    positions: Counter[int] = Counter()
    for sample in samples:
        if sample.outliers is None or len(sample.tokens) < _FEWEST_TOKENS:
            continue
        shares.append(sample.outliers[:, 1])
        nodes = sample.outliers[shares[-1] > _MOST, 0].astype(int)
        positions.update((nodes if sample.positions is None else sample.positions[nodes]).tolist())
    if not positions:
        return None
    mean = mean_of_defined(shares)
    holds_most = mean > _MOST
    if not holds_most.any():
        return None
    ((position, count),) = positions.most_common(1)
    return Outlier(
        position=position if count > _MOST * positions.total() else None,
        layers=np.flatnonzero(holds_most).tolist(),
        blocks=np.flatnonzero(holds_most[1:] != holds_most[:-1]).tolist(),
        peak_share=float(np.nanmax(mean)),
    )


def _shared_lengths(samples: list[Sample]) -> list[int]:
    """Return the length of the longest prefix that each sample shares with another."""
    lengths = [0] * len(samples)
    in_order = sorted(range(len(samples)), key=lambda index: samples[index].tokens)
    for a, b in itertools.pairwise(in_order):
        pairs = zip(samples[a].tokens, samples[b].tokens, strict=False)
        shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        lengths[a] = max(lengths[a], shared)
        lengths[b] = shared
    return lengths


def find_shared_start(structure: Structure) -> SharedStart | None:
    """Detect that most tokens or subtrees lie in a prefix that several samples share."""
    samples = structure.analysis.samples
    if not structure.analysis.is_of_a_model or "model_inputs" in structure.analysis.settings:
        return None
    lengths = _shared_lengths(samples)
    is_inside = [
        pattern.nodes[-1] < length
        for length, found in zip(lengths, structure.samples, strict=True)
        for pattern in found.patterns.by_ranking["support"]
    ]
    shared = SharedStart(
        tokens=sum(lengths) / sum(len(sample.tokens) for sample in samples),
        subtrees=sum(is_inside) / max(len(is_inside), 1),
    )
    return shared if max(shared) > _MOST else None
