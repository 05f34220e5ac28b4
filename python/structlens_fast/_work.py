"""The terms in which each step of an analysis states what it costs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class JobSize:
    """One sample's analysis. `adjacent` means that only neighbouring layers are compared."""

    layers: int
    tokens: int
    width: int
    bytes_per_value: int
    adjacent: bool
    threads: int

    @property
    def layer_pairs(self) -> int:
        return self.layers - 1 if self.adjacent else self.layers * (self.layers - 1) // 2

    @property
    def gram_products(self) -> int:
        """The multiplications that compare every token with every other, in every layer."""
        return self.layers * self.tokens**2 * self.width


@dataclass(frozen=True)
class Work:
    """Matrix arithmetic on the model's device, the kernels' time on one core, and memory."""

    flops: float = 0
    core_seconds: float = 0
    bytes: float = 0

    def __add__(self, other: Work) -> Work:
        return Work(
            flops=self.flops + other.flops,
            core_seconds=self.core_seconds + other.core_seconds,
            bytes=self.bytes + other.bytes,
        )
