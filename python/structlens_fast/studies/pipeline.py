"""The road that the studies share: a model's layers become trees, and those similarities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from structlens_fast._work import JobSize, Work
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.layers.comparison import (
    LayerComparison,
    check_finite,
    comparison_work,
    keeps_states,
)
from structlens_fast.layers.islands import find_islands
from structlens_fast.models.capture import LayerReader
from structlens_fast.models.types import Windows
from structlens_fast.trees.token_trees import TreeRule

BORDER_METRIC = "edge-edit"


@dataclass(frozen=True)
class Method:
    """How layers become trees and similarities."""

    metrics: tuple[str, ...]
    adjacent: bool = False
    final_norm: bool = False
    rule: TreeRule = field(default_factory=TreeRule)
    threads: int | None = None

    def work(self, size: JobSize) -> Work:
        return self.rule.work(size) + comparison_work(self.metrics, size)


class BatchComparison:
    """Takes a batch's layers as they are produced.

    Attributes
    ----------
    samples : list of LayerComparison
    """

    def __init__(self, method: Method, lengths: Sequence[int]) -> None:
        self._method = method
        self._lengths = lengths
        self.samples = [
            LayerComparison(method.metrics, method.adjacent, method.threads) for _ in lengths
        ]

    def add(self, layer: int, states: torch.Tensor) -> None:
        """Takes the next layer's states [batch, n, d], padded on the right."""
        check_finite(states, self._lengths, layer)
        try:
            heads = self._method.rule.trees(states, self._lengths, self._method.threads)
        except ValueError as error:
            raise ValueError(f"layer {layer}: {error}") from error
        if keeps_states(self._method.metrics):
            states = states.clone()  # the next block may write to its input
        for row, length in enumerate(self._lengths):
            self.samples[row].add(states[row, :length], heads[row, :length])


def compare_layers(
    reader: LayerReader, batch: Windows, method: Method, progress: Progress = no_progress
) -> list[LayerComparison]:
    """Runs one batch, building each layer's trees as the layer is produced."""
    comparison = BatchComparison(method, [len(ids) for ids in batch])
    layer_count = reader.depth + 1

    def on_layer(layer: int, states: torch.Tensor) -> None:
        comparison.add(layer, states)
        progress("layers", layer + 1, layer_count)

    reader.stream(batch, on_layer, final_norm=method.final_norm)
    return comparison.samples


def island_borders(sample: LayerComparison, k: int, seed: int) -> list[int]:
    """The first layers of a sample's islands, from a comparison by `BORDER_METRIC`."""
    similarity = sample.similarity()[BORDER_METRIC]
    if (similarity == 1).all():  # one or two tokens have only one tree, so there are no islands
        return []
    return find_islands(similarity, min(k, len(similarity)), seed=seed).borders
