"""Estimates what an analysis will cost, so that a hopeless one is refused before it starts.

The rates are those of one core of a recent x86 CPU, and are meant to be right within a few times.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from structlens_fast.feedback import notice
from structlens_fast.models.anatomy import blocks_of, text_config

if TYPE_CHECKING:
    from structlens_fast.studies.analysis import Method

CORE_FLOPS, GPU_FLOPS = 6e10, 3e13
MAX_TREE_EDIT_TOKENS = 65_536  # beyond it, real trees pass the kernel's own limits


@dataclass(frozen=True)
class Cost:
    """Of one sample. Memory is what the analysis adds to the model's own."""

    minutes: float
    gigabytes: float


class Budget:
    def __init__(self, model: Any, method: Method) -> None:
        blocks = blocks_of(model)
        self.method, self.layers, self.width = (
            method,
            len(blocks) + 1,
            text_config(model).hidden_size,
        )
        self.weights, self.itemsize = (
            sum(w.numel() for w in blocks.parameters()),
            model.dtype.itemsize,
        )
        self.threads = method.threads or 1
        self.flops = CORE_FLOPS * self.threads if model.device.type == "cpu" else GPU_FLOPS

    def cost(self, n: int) -> Cost:
        method, layers, d = self.method, self.layers, self.width
        pairs = layers - 1 if method.adjacent else layers * (layers - 1) // 2
        grams = layers * n * n * d
        flops, core_seconds = 2 * self.weights * n + 2.2 * grams, 0.0
        memory = 8.0 * n * d + 4 * layers * n
        if method.direction == "both" or method.edge_scores:
            core_seconds += 1e-10 * grams
            memory += 16 * n * n
        if "cka" in method.metrics:
            flops += (6 if method.adjacent else 3) * grams
        if {"cka", "cos-base"} & set(method.metrics):
            memory += (2 if method.adjacent else layers) * n * d * self.itemsize
        if "tree-edit" in method.metrics:
            core_seconds += pairs * 6e-9 * n * n * (n / 4096) ** 0.25
            memory += max(1.4 * n * n, min(1.4 * n * n * min(self.threads, pairs), 8e9))
        return Cost((flops / self.flops + core_seconds / self.threads) / 60, memory / 1e9)

    def check(self, lengths: list[int], max_minutes: float, max_memory: float) -> None:
        if not (max_minutes > 0 and max_memory > 0):
            raise ValueError("max_minutes and max_memory must be positive")
        method, n = self.method, max(lengths)
        if "tree-edit" in method.metrics and n > MAX_TREE_EDIT_TOKENS:
            raise ValueError(
                f"tree-edit takes at most {MAX_TREE_EDIT_TOKENS:,} tokens, not {n:,}; use other "
                "metrics (--metric edge-edit) or fewer tokens (--max-tokens)"
            )
        cost = self.cost(n)
        if cost.minutes > max_minutes or cost.gigabytes > max_memory:
            raise ValueError(
                f"a sample of {n:,} tokens needs about {cost.minutes:.3g} minutes and "
                f"{cost.gigabytes:.3g} GB, past the limits of {max_minutes:g} and {max_memory:g}. "
                "Use fewer metrics (--metric edge-edit), neighbouring layers only "
                "(--pairs adjacent) or fewer tokens (--max-tokens), or raise "
                "--max-minutes and --max-memory"
            )
        if (total := sum(self.cost(length).minutes for length in lengths)) > 2:
            notice(f"expect about {total:.0f} minutes in one process, and {cost.gigabytes:.1f} GB")
