"""The road that the studies share: a model's layers become trees, and those similarities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from structlens_fast._types import Floats, Heads
from structlens_fast._work import JobSize, Work
from structlens_fast.layers.comparison import (
    LayerComparison,
    check_finite,
    comparison_work,
    keeps_states,
)
from structlens_fast.layers.islands import find_islands
from structlens_fast.models.capture import LayerReader
from structlens_fast.models.types import Windows
from structlens_fast.trees import forward
from structlens_fast.trees.token_trees import TreeRule

BORDER_METRIC = "edge-edit"
MAX_WAITING_BYTES = 2**30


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

    On an accelerator they wait, up to a limit on memory, and their trees are built together. The
    host then waits for the device once, and not after every block.
    """

    def __init__(self, method: Method, lengths: Sequence[int]) -> None:
        self._method = method
        self._lengths = lengths
        self._samples = [
            LayerComparison(method.metrics, method.adjacent, method.threads) for _ in lengths
        ]
        self._waiting: dict[int, torch.Tensor] = {}

    @property
    def samples(self) -> list[LayerComparison]:
        self._take_waiting()
        return self._samples

    def add(self, layer: int, states: torch.Tensor) -> None:
        """Takes the next layer's states [batch, n, d], padded on the right."""
        if forward.on_accelerator(states) and not self._method.rule.is_dense:
            if not self._can_join(states):
                self._take_waiting()
            self._waiting[layer] = states.clone()  # the next block may write to its input
            return
        self._take_waiting()
        check_finite(states, self._lengths, layer)
        try:
            heads = self._method.rule.trees(states, self._lengths, self._method.threads)
        except ValueError as error:
            raise ValueError(f"layer {layer}: {error}") from error
        self._hand_on(states.clone() if keeps_states(self._method.metrics) else states, heads)

    def _can_join(self, states: torch.Tensor) -> bool:
        first = next(iter(self._waiting.values()), states)
        is_alike = first.shape == states.shape and first.dtype == states.dtype
        has_room = (len(self._waiting) + 1) * states.nbytes <= MAX_WAITING_BYTES
        return is_alike and first.device == states.device and has_room

    def _take_waiting(self) -> None:
        if not self._waiting:
            return
        layers = list(self._waiting)
        stacked = torch.stack([self._waiting.pop(layer) for layer in layers])
        try:
            heads = forward.forward_trees(
                stacked, lengths=self._lengths, threads=self._method.threads
            )
        except ValueError:
            for layer, states in zip(layers, stacked, strict=True):
                check_finite(states, self._lengths, layer)  # which names the model's own layer
            raise
        for states, trees in zip(stacked, heads, strict=True):
            self._hand_on(states, trees)

    def _hand_on(self, states: torch.Tensor, heads: Heads) -> None:
        for row, length in enumerate(self._lengths):
            self._samples[row].add(states[row, :length], heads[row, :length])


def compare_layers(reader: LayerReader, batch: Windows, method: Method) -> list[LayerComparison]:
    """Runs one batch, building each layer's trees as the layer is produced."""
    comparison = BatchComparison(method, [len(ids) for ids in batch])
    reader.stream(batch, comparison.add, final_norm=method.final_norm)
    return comparison.samples


def island_borders(similarity: Floats, k: int, seed: int) -> list[int]:
    """The first layers of a sample's islands, from its similarity by `BORDER_METRIC`."""
    if (similarity == 1).all():  # one or two tokens have only one tree, so there are no islands
        return []
    return find_islands(similarity, min(k, len(similarity)), seed=seed).borders
