"""What all figures share. They are matplotlib objects, which need no display and no pyplot."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType as Colour

from structlens_fast._types import Floats
from structlens_fast.feedback import printable
from structlens_fast.layers.baselines import (
    ANOTHER_TEXT,
    ONE_BLOCK,
    RANDOM_WEIGHTS,
    SHUFFLED_TOKENS,
)
from structlens_fast.layers.metrics import METRIC_BY_NAME
from structlens_fast.stats import Interval

BORDER_COLOUR = "#e4002b"
FILE_DPI = 110
EDGE_CURVE_TITLES = {
    "to_root": "Edges to the root",
    "to_copy": "Edges to a copy of the same token",
    "to_previous": "Edges to the previous token",
    "to_other": "Other edges",
    "median_length": "Median edge length",
}
_LEVEL_COLOURS = {
    RANDOM_WEIGHTS: "#8c8c8c",
    ANOTHER_TEXT: "#8c8c8c",
    SHUFFLED_TOKENS: "#e69f00",
    ONE_BLOCK: "#cc79a7",
}
_RUN_COLOURS = ("#0072b2", "#d55e00")
_LIGHTEST_IN_SERIES = 0.85
_BAND_OPACITY = 0.2
_MOST_COLUMNS = 3
# In inches.
LEAST_WIDTH = 6.5
_PANEL_WIDTH = 4.6
_PANEL_HEIGHT = 3.8
_TITLE_HEIGHT = 0.3


def titled_figure(title: str, width: float, height: float) -> Figure:
    """Make a figure with a title, in which `$` does not start mathematics."""
    figure = Figure(figsize=(max(width, LEAST_WIDTH), height), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    return figure


def panels(count: int, title: str, most_columns: int = _MOST_COLUMNS) -> tuple[Figure, list[Axes]]:
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = titled_figure(title, _PANEL_WIDTH * columns, _PANEL_HEIGHT * rows + _TITLE_HEIGHT)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def label_axes(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(printable(title), parse_math=False)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def plot_interval(
    axes: Axes, interval: Interval, colour: Colour, label: str, style: str = ".-"
) -> None:
    """Plot a curve, and shade its interval."""
    axes.plot(interval.mean, style, color=colour, label=label)
    places = range(len(interval.mean))
    axes.fill_between(
        places, interval.low, interval.high, color=colour, alpha=_BAND_OPACITY, linewidth=0
    )


def plot_metric(axes: Axes, name: str, interval: Interval) -> None:
    metric = METRIC_BY_NAME[name]
    plot_interval(axes, interval, metric.colour, metric.title)


def run_colours(names: Iterable[str]) -> dict[str, Colour]:
    """Give each run a colour. A long series goes from light to dark."""
    runs = [name for name in names if name not in _LEVEL_COLOURS]
    colours: Sequence[Colour] = _RUN_COLOURS
    if len(runs) > len(_RUN_COLOURS):
        colours = [colormaps["viridis"](x) for x in np.linspace(_LIGHTEST_IN_SERIES, 0, len(runs))]
    return {**_LEVEL_COLOURS, **dict(zip(runs, colours, strict=False))}


def plot_runs(axes: Axes, intervals: Mapping[str, Interval]) -> None:
    """Plot each run's curve. Controls and other baselines are dashed."""
    colours = run_colours(intervals)
    for name, interval in intervals.items():
        style = "--" if name in _LEVEL_COLOURS else ".-"
        plot_interval(axes, interval, colours[name], plain_label(name), style)


def draw_similarity(
    axes: Axes, matrix: Floats, borders: Iterable[int] = (), lowest: float | None = None
) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    if np.isnan(matrix).all():
        axes.text(0.5, 0.5, "too few tokens", ha="center")
        return
    image = axes.imshow(matrix, cmap="viridis", origin="lower", vmin=lowest)
    axes.figure.colorbar(image, shrink=0.85)
    for border in borders:
        axes.axhline(border - 0.5, color=BORDER_COLOUR, linewidth=0.8)
        axes.axvline(border - 0.5, color=BORDER_COLOUR, linewidth=0.8)


def plain_label(text: str) -> str:
    """Escape the user's text for a legend, where `$` starts mathematics and `_` hides a label."""
    return printable(text).replace("$", r"\$").replace("_", "\N{ZERO WIDTH SPACE}_", 1)
