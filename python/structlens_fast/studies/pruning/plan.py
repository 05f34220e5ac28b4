"""What one pruning is asked to do."""

from __future__ import annotations

from dataclasses import dataclass

from structlens_fast._checks import as_count, check_choice
from structlens_fast.layers.metrics import METRICS

AUTO = "auto"
PAPER_SAMPLES = 10
DEFAULT_SAMPLES = 64


@dataclass(frozen=True)
class Plan:
    """The fields are the arguments of `prune`."""

    ratio: float | None = None
    count: int | None = None
    metric: str = AUTO
    repair: bool = True
    own_text: bool = True

    def __post_init__(self) -> None:
        check_choice(self.metric, (AUTO, *METRICS), "metric")
        if (self.ratio is None) == (self.count is None):
            raise ValueError("give either a ratio or a count of blocks to remove")
        if self.count is not None:
            as_count(self.count, "count")
        if self.ratio is not None and not 0 < self.ratio < 1:
            raise ValueError(f"ratio must lie between 0 and 1, not {self.ratio}")

    @property
    def measures_loss(self) -> bool:
        """Whether it needs held-out text, which the paper's method does not."""
        return self.repair or self.metric == AUTO

    @property
    def default_samples(self) -> int:
        return DEFAULT_SAMPLES if self.measures_loss else PAPER_SAMPLES

    def blocks_to_remove(self, depth: int) -> int:
        number = as_count(self.count, "count") if self.ratio is None else round(self.ratio * depth)
        if not 0 < number < depth:
            raise ValueError(f"that removes {number} of {depth} blocks; remove 1 to {depth - 1}")
        return number
