"""Turn a batch's layers into trees and similarities, as the model produces them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from structlens_fast import _core
from structlens_fast._checks import thread_count
from structlens_fast._types import Array, Floats
from structlens_fast.layers.islands import find_islands
from structlens_fast.layers.similarity import (
    LayerComparison,
    checked_trees,
    keeps_states,
)
from structlens_fast.models.architecture import stated_depth, text_config
from structlens_fast.models.types import Model
from structlens_fast.trees import forward
from structlens_fast.trees.token_trees import TreeRule

BORDER_METRIC = "edge-edit"
# Layers wait until they fill this much, unless a metric needs all of them at once.
MAX_WAITING_BYTES = 2**26
MAX_WAITING_BYTES_ON_A_DEVICE = 2**31
_TREE_BYTES_PER_VALUE = 8  # one layer's working copies
_BYTES_PER_HEAD = 4
_DENSE_BYTES_PER_PAIR = 16  # the float64 scores and one copy
_EDIT_BYTES_PER_PAIR = 1.4  # of nodes, on the trees of SmolLM2-135M


@dataclass(frozen=True)
class ComparisonOptions:
    """How layers become trees and similarities."""

    metrics: tuple[str, ...]
    adjacent: bool = False
    final_norm: bool = False
    rule: TreeRule = field(default_factory=TreeRule)
    threads: int | None = None

    def layers_at_once(self, depth: int, room: int) -> int:
        """Count the layers whose states are held together, if there is `room` for so many."""
        least = 1
        if keeps_states(self.metrics):
            least = 2 if self.adjacent else depth + 1
        return min(max(room, least), depth + 1)

    def peak_bytes(self, model: Model, nodes: int) -> float:
        """Count the memory that comparing the layers of one sample adds to the model's own."""
        depth = stated_depth(model)
        width = getattr(text_config(model), "hidden_size", 0)
        total: float = _TREE_BYTES_PER_VALUE * nodes * width + _BYTES_PER_HEAD * (depth + 1) * nodes
        if self.rule.is_dense:
            total += _DENSE_BYTES_PER_PAIR * nodes**2
        layer_bytes = max(nodes * width * model.dtype.itemsize, 1)
        total += self.layers_at_once(depth, MAX_WAITING_BYTES // layer_bytes) * layer_bytes
        if "tree-edit" in self.metrics:
            table = _EDIT_BYTES_PER_PAIR * nodes**2
            layer_pairs = depth if self.adjacent else (depth + 1) * depth // 2
            all_tables = table * min(thread_count(self.threads), layer_pairs)
            total += max(table, min(all_tables, _core.MAX_BYTES_OF_ALL_TABLES))
        return total


class BatchComparison:
    """Collects a batch's layers as the model produces them, and hands them on together.

    The host then waits for a device when all have come, and not after every block.
    """

    def __init__(
        self,
        method: ComparisonOptions,
        depth: int,
        lengths: Sequence[int],
        contents: Sequence[Array | None] = (),
    ) -> None:
        """Prepare for samples of these `lengths`. Each may mask the `contents` that CKA covers."""
        self._method = method
        self._depth = depth
        self._lengths = lengths
        #: Complete once the last layer has been added.
        self.result = LayerComparison(
            method.metrics,
            depth + 1,
            lengths,
            adjacent=method.adjacent,
            threads=method.threads,
            contents=contents,
        )
        self._room = torch.empty(0)
        self._first_waiting = 0

    def add(self, layer: int, states: torch.Tensor) -> None:
        """Add the next layer's states [batch, n, d], padded on the right."""
        states = states[:, : max(self._lengths)].detach()
        if layer == 0:
            self._room = _room_for(self._layers_at_once(states), states)
        if states.dtype != self._room.dtype:  # as where the blocks keep their stream in float32
            self._room = self._room.to(torch.promote_types(states.dtype, self._room.dtype))
        self._room[layer - self._first_waiting] = states
        waiting = self._room[: layer + 1 - self._first_waiting]
        if layer == self._depth:
            self._hand_on(waiting)
            self._room = torch.empty(0)
        elif len(waiting) == len(self._room):
            self._hand_on(waiting)
            self._first_waiting = layer + 1
            if keeps_states(self._method.metrics):  # the next layer is compared with this one
                self._room[0] = states
                self._first_waiting = layer

    def _layers_at_once(self, states: torch.Tensor) -> int:
        is_on_a_device = forward.on_accelerator(states)
        most_bytes = MAX_WAITING_BYTES_ON_A_DEVICE if is_on_a_device else MAX_WAITING_BYTES
        return self._method.layers_at_once(self._depth, most_bytes // states.nbytes)

    def _hand_on(self, states: torch.Tensor) -> None:
        method = self._method
        first = self._first_waiting
        # A layer that is handed on for the second time has its trees already.
        repeated = 1 if first > 0 and keeps_states(method.metrics) else 0
        heads = checked_trees(
            method.rule, states[repeated:], self._lengths, first + repeated, method.threads
        )
        self.result.add_trees(first + repeated, heads)
        self.result.add_states(first, states)


def _room_for(layers: int, states: torch.Tensor) -> torch.Tensor:
    if states.device.type != "cpu":
        return states.new_empty((layers, *states.shape))
    # NumPy asks for huge pages. Faulting in torch's small ones takes longer than the trees do.
    room = torch.from_numpy(np.empty(layers * states.nbytes, np.uint8))
    return room.view(states.dtype).reshape(layers, *states.shape)


def island_borders(similarity: Floats, k: int, seed: int) -> list[int]:
    """Return the layers at which a sample's islands change, from its Edge-Edit similarity."""
    if (similarity == 1).all():  # one or two tokens have only one tree, so there are no islands
        return []
    return find_islands(similarity, min(k, len(similarity)), seed=seed).borders
