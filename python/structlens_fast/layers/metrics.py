"""The table of metrics. Everything else, from `--metric` to the report, reads it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from structlens_fast import _core
from structlens_fast._checks import check_choice
from structlens_fast.feedback import notice
from structlens_fast.layers.vector_metrics import Measure, linear_cka, mean_cosines, root_aggregates


@dataclass(frozen=True)
class Metric:
    """One way to compare layers.

    Attributes
    ----------
    name, title, colour : str
        As users type it, and as figures show it.
    distance : Distance, optional
        For a metric that compares trees.
    compare : callable, optional
        For a metric that compares vectors: it gives the similarities [batch, layers, layers].
    summarise : callable, optional
        Makes one vector of each layer's states and tree, which `compare` gets in their place.
    reads_content : bool
        Where a sample says which of its tokens are content, the metric covers only those.
    min_tokens, max_tokens : int
        A shorter sample gives NaN, and `analyze` refuses a longer one.
    influence_range : (float, float)
        The values that 1 - similarity can take. A similarity such as a cosine reaches -1.
    """

    name: str
    title: str
    colour: str
    distance: _core.Distance | None = None
    compare: Measure | None = None
    summarise: Measure | None = None
    reads_content: bool = False
    min_tokens: int = 1
    max_tokens: int | None = None
    influence_range: tuple[float, float] = (0, 2)

    @property
    def keeps_states(self) -> bool:
        """Whether whole states must be kept until they are compared, which trees spare."""
        return self.compare is not None and self.summarise is None


_TABLE = (
    Metric(
        "cka",
        "CKA",
        "#8c8c8c",
        compare=linear_cka,
        # Position 0 or a special token can hold 98% of the variance, and CKA would measure that.
        reads_content=True,
        min_tokens=_core.FEWEST_CKA_TOKENS,
    ),
    Metric("cos-base", "Cos-Base", "#0072b2", compare=mean_cosines),
    Metric("cos-struct", "Cos-Struct", "#009e73", compare=mean_cosines, summarise=root_aggregates),
    Metric(
        "tree-edit",
        "Tree-Edit",
        "#e69f00",
        distance=_core.Distance.ZHANG_SHASHA,
        influence_range=(0, 1),
        max_tokens=65_536,  # beyond it, real trees pass the kernel's own limits
    ),
    Metric(
        "edge-edit",
        "Edge-Edit",
        "#d55e00",
        distance=_core.Distance.EDGES,
        influence_range=(0, 1),
    ),
)

METRIC_BY_NAME = {metric.name: metric for metric in _TABLE}
#: The names of all metrics, in the order in which results list them.
METRICS = tuple(METRIC_BY_NAME)


def as_metrics(metrics: str | Iterable[str] | None) -> tuple[str, ...]:
    """Check the names of metrics, and put them in their usual order. None means all."""
    if metrics is None:
        return METRICS
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in names:
        check_choice(name, METRICS, "metric")
    if not names:
        raise ValueError(f"no metric was chosen; choose from {', '.join(METRICS)}")
    return tuple(name for name in METRICS if name in names)


def refuse_too_long(metrics: Iterable[str], tokens: int) -> None:
    for name in metrics:
        most = METRIC_BY_NAME[name].max_tokens
        if most is not None and tokens > most:
            raise ValueError(
                f"{name} takes at most {most:,} tokens, not {tokens:,}; use other metrics "
                "(--metric edge-edit) or fewer tokens (--max-tokens)"
            )


def notice_too_short(metrics: Iterable[str], lengths: Sequence[int]) -> None:
    for name in metrics:
        metric = METRIC_BY_NAME[name]
        too_short = [length for length in lengths if length < metric.min_tokens]
        if too_short:
            notice(
                f"{metric.title} needs at least {metric.min_tokens} tokens, so it leaves out "
                f"{len(too_short)} of the texts"
            )
