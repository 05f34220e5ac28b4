"""What all figures share. They are matplotlib objects, which need no display and no pyplot."""

from __future__ import annotations

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from structlens_fast._types import Floats
from structlens_fast.feedback import printable
from structlens_fast.layers.metrics import METRIC_BY_NAME

BORDER_COLOUR = "#e4002b"
FILE_DPI = 110
_MOST_COLUMNS = 3
# In inches.
LEAST_WIDTH = 6.5
_PANEL_WIDTH = 4.6
_PANEL_HEIGHT = 3.8
_TITLE_HEIGHT = 0.3


def titled_figure(title: str, width: float, height: float) -> Figure:
    """The title is the user's text, so `$` is not mathematics."""
    figure = Figure(figsize=(max(width, LEAST_WIDTH), height), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    return figure


def panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    columns = min(count, _MOST_COLUMNS)
    rows = math.ceil(count / columns)
    figure = titled_figure(title, _PANEL_WIDTH * columns, _PANEL_HEIGHT * rows + _TITLE_HEIGHT)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def label_axes(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(printable(title), parse_math=False)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def plot_metric(axes: Axes, name: str, curve: Floats) -> None:
    metric = METRIC_BY_NAME[name]
    axes.plot(curve, ".-", color=metric.colour, label=metric.title)
