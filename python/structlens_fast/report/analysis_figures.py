"""The figures of an analysis."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from structlens_fast._types import Floats
from structlens_fast.layers.islands import Islands
from structlens_fast.layers.metrics import METRIC_BY_NAME
from structlens_fast.report.figures import BORDER_COLOUR, label_axes, panels, plot_metric
from structlens_fast.results.structure import Structure


def _heat_map(axes: Axes, metric: str, matrix: Floats, islands: Islands | None) -> None:
    label_axes(axes, METRIC_BY_NAME[metric].title, "layer", "layer")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    if np.isnan(matrix).all():
        axes.text(0.5, 0.5, "too few tokens", ha="center")
        return
    axes.figure.colorbar(axes.imshow(matrix, cmap="viridis", origin="lower"), shrink=0.85)
    if islands is None:
        return
    for border in islands.borders:
        axes.axhline(border - 0.5, color=BORDER_COLOUR, linewidth=0.8)
        axes.axvline(border - 0.5, color=BORDER_COLOUR, linewidth=0.8)


def overview(structure: Structure) -> Figure:
    """Each metric's mean similarity with its island borders, and the influence curves."""
    result = structure.analysis
    figure, (*maps, influence) = panels(len(result.metrics) + 1, result.settings["model"])
    for axes, metric in zip(maps, result.metrics, strict=True):
        _heat_map(axes, metric, result.similarity[metric], structure.islands.get(metric))
    for metric, curve in result.influence.items():
        plot_metric(influence, metric, curve)
    label_axes(influence, "Influence", "block", "1 - similarity")
    influence.margins(y=0.2)  # room for the legend
    influence.set_ylim(bottom=-0.02)
    influence.legend(fontsize="small", ncols=3, loc="upper center")
    return figure


def contiguity(structure: Structure) -> Figure:
    """Figure 3, and the share of tokens that chunks cover."""
    options = structure.options
    curves = structure.mean_curves()
    figure, (left, right) = panels(2, structure.analysis.settings["model"])
    left.plot(curves.contiguous_share, ".-")
    label_axes(left, f"Top {options.size}-node subtrees that are contiguous", "layer", "share")
    right.plot(curves.chunk_share, ".-")
    label_axes(right, f"Tokens in {options.chunk_size}-node chunks", "layer", "share")
    return figure
