"""Estimates what an analysis will cost, so that a hopeless one is refused before it starts.

The estimates are meant to be right within a few times.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from structlens_fast._work import JobSize, Work
from structlens_fast.feedback import notice
from structlens_fast.models.anatomy import block_lists, stated_depth, text_config, weight_count
from structlens_fast.models.types import Model

# One core of the machine of docs/benchmarks.md, and a data-centre GPU far from its peak.
_CORE_FLOPS = 6e10
_GPU_FLOPS = 3e13
_FLOPS_PER_PRODUCT = 2  # a multiplication and an addition
_SECONDS_PER_MINUTE = 60
_BYTES_PER_GIGABYTE = 1e9
_MINUTES_WORTH_A_NOTICE = 2


@dataclass(frozen=True)
class Cost:
    """Of one sample. Memory is what the analysis adds to the model's own."""

    minutes: float
    gigabytes: float


class Estimator:
    """The cost of a model's forward pass, and of the `work` that a study does on its layers."""

    def __init__(
        self, model: Model, work: Callable[[JobSize], Work], adjacent: bool, threads: int
    ) -> None:
        depth = stated_depth(model)
        self._layers = depth + 1
        # ALBERT's one block runs `depth` times.
        lists = block_lists(model)
        self._weights = weight_count(lists[0]) * depth // len(lists[0]) if lists else 0
        self._width = getattr(text_config(model), "hidden_size", 0)
        self._bytes_per_value = model.dtype.itemsize
        self._flops = _CORE_FLOPS * threads if model.device.type == "cpu" else _GPU_FLOPS
        self._work = work
        self._adjacent = adjacent
        self._threads = threads

    def cost(self, tokens: int, nodes: int) -> Cost:
        """The model reads all `tokens`, and the trees cover `nodes` of them."""
        size = JobSize(
            layers=self._layers,
            tokens=tokens,
            width=self._width,
            bytes_per_value=self._bytes_per_value,
            adjacent=self._adjacent,
            threads=self._threads,
        )
        forward_products = self._weights * tokens + size.gram_products  # the latter is attention's
        work = Work(flops=_FLOPS_PER_PRODUCT * forward_products) + self._work(
            replace(size, tokens=nodes)
        )
        seconds = work.flops / self._flops + work.core_seconds / self._threads
        return Cost(seconds / _SECONDS_PER_MINUTE, work.bytes / _BYTES_PER_GIGABYTE)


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
