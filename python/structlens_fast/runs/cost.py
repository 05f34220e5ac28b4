"""Estimates what an analysis will cost, so that a hopeless one is refused before it starts.

The estimates are meant to be right within a factor of a few.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from structlens_fast import _core
from structlens_fast.feedback import notice
from structlens_fast.models.architecture import block_lists, stated_depth, text_config, weight_count
from structlens_fast.models.types import Model

# One core of the machine of docs/benchmarks.md, and a data-centre GPU far from its peak.
_CORE_FLOPS = 6e10
_GPU_FLOPS = 3e13
_FLOPS_PER_PRODUCT = 2  # a multiplication and an addition

# Fitted to runs of SmolLM2-135M on that machine.
_TREE_FLOPS_PER_PRODUCT = 0.2
_TREE_BYTES_PER_VALUE = 8
_BYTES_PER_HEAD = 4
_DENSE_SECONDS_PER_PRODUCT = 1e-10  # as if `edge_scores` measured every distance
_DENSE_BYTES_PER_PAIR = 16  # the float64 scores and one copy
_EDIT_SECONDS_PER_NODE_PAIR = 2.5e-9  # at the size below; it grows with the fourth root of the size
_EDIT_MEASURED_NODES = 4096
_EDIT_BYTES_PER_NODE_PAIR = 1.4

SECONDS_PER_MINUTE = 60
BYTES_PER_GIGABYTE = 1e9
_MINUTES_WORTH_A_NOTICE = 2


@dataclass(frozen=True)
class Cost:
    """The time of one sample, and the memory that its analysis adds to the model's own."""

    minutes: float
    gigabytes: float


@dataclass
class Estimator:
    """Estimates the cost of a model's forward pass, and of comparing its layers.

    Attributes
    ----------
    adjacent : bool
        Only neighbouring layers are compared.
    keeps_states : bool
        Some metric needs the layers' states, and not only their trees.
    needs_matrix : bool
        The trees are built from a tokens x tokens matrix.
    """

    model: Model
    metrics: Sequence[str]
    adjacent: bool
    keeps_states: bool
    needs_matrix: bool
    threads: int

    def __post_init__(self) -> None:
        depth = stated_depth(self.model)
        lists = block_lists(self.model)
        self._layers = depth + 1
        self._layer_pairs = depth if self.adjacent else self._layers * depth // 2
        self._width = getattr(text_config(self.model), "hidden_size", 0)
        # ALBERT's one block runs `depth` times.
        self._weights = weight_count(lists[0]) * depth // len(lists[0]) if lists else 0

    def cost(self, tokens: int, nodes: int) -> Cost:
        """Estimate a sample of `tokens`, of which the trees cover `nodes`."""
        is_on_cpu = self.model.device.type == "cpu"
        flops_per_second = _CORE_FLOPS * self.threads if is_on_cpu else _GPU_FLOPS
        seconds = self._flops(tokens, nodes) / flops_per_second
        seconds += self._kernel_seconds(nodes) / self.threads
        return Cost(seconds / SECONDS_PER_MINUTE, self._bytes(nodes) / BYTES_PER_GIGABYTE)

    def _pairwise_products(self, tokens: int) -> int:
        """Count the multiplications that compare every token with every other, in every layer."""
        return self._layers * tokens**2 * self._width

    def _flops(self, tokens: int, nodes: int) -> float:
        flops: float = _FLOPS_PER_PRODUCT * (
            self._weights * tokens + self._pairwise_products(tokens)
        )
        flops += _TREE_FLOPS_PER_PRODUCT * self._pairwise_products(nodes)
        if "cka" in self.metrics:
            grams_per_layer = 2 if self.adjacent else 1  # one for each neighbour
            flops += grams_per_layer * _FLOPS_PER_PRODUCT * self._pairwise_products(nodes)
        return flops

    def _kernel_seconds(self, nodes: int) -> float:
        seconds = 0.0
        if self.needs_matrix:
            seconds += _DENSE_SECONDS_PER_PRODUCT * self._pairwise_products(nodes)
        if "tree-edit" in self.metrics:
            growth = (nodes / _EDIT_MEASURED_NODES) ** 0.25
            seconds += self._layer_pairs * nodes**2 * _EDIT_SECONDS_PER_NODE_PAIR * growth
        return seconds

    def _bytes(self, nodes: int) -> float:
        total: float = _TREE_BYTES_PER_VALUE * nodes * self._width
        total += _BYTES_PER_HEAD * self._layers * nodes
        if self.needs_matrix:
            total += _DENSE_BYTES_PER_PAIR * nodes**2
        if self.keeps_states:
            layers_kept = 2 if self.adjacent else self._layers
            total += layers_kept * nodes * self._width * self.model.dtype.itemsize
        if "tree-edit" in self.metrics:
            table = _EDIT_BYTES_PER_NODE_PAIR * nodes**2
            all_tables = table * min(self.threads, self._layer_pairs)
            total += max(table, min(all_tables, _core.MAX_BYTES_OF_ALL_TABLES))
        return total


@dataclass(frozen=True)
class Budget:
    """The most that one sample may cost."""

    minutes: float = 20
    gigabytes: float = 16

    def __post_init__(self) -> None:
        if not (self.minutes > 0 and self.gigabytes > 0):
            raise ValueError("max_minutes and max_memory must be positive")

    def check(self, estimator: Estimator, lengths: Sequence[int], nodes: Sequence[int]) -> None:
        longest = max(lengths)
        cost = estimator.cost(longest, max(nodes))
        if cost.minutes > self.minutes or cost.gigabytes > self.gigabytes:
            raise ValueError(
                f"a sample of {longest:,} tokens needs about {cost.minutes:.3g} minutes and "
                f"{cost.gigabytes:.3g} GB, past the limits of {self.minutes:g} and "
                f"{self.gigabytes:g}. Use fewer metrics (--metric edge-edit), neighbouring layers "
                "only (--pairs adjacent) or fewer tokens (--max-tokens), or raise --max-minutes "
                "and --max-memory"
            )
        total = sum(estimator.cost(*sizes).minutes for sizes in zip(lengths, nodes, strict=True))
        if total > _MINUTES_WORTH_A_NOTICE:
            notice(f"expect about {total:.0f} minutes in one process, and {cost.gigabytes:.1f} GB")
