"""The figures of a diff."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from structlens_fast.layers.metrics import METRIC_BY_NAME
from structlens_fast.report.islands import contrast_figures
from structlens_fast.report.plots import (
    BORDER_COLOUR,
    EDGE_CURVE_TITLES,
    draw_similarity,
    label_axes,
    panels,
    plain_label,
    plot_runs,
    run_colours,
)
from structlens_fast.stats import Interval
from structlens_fast.studies.diff.result import Diff, ModelPair, Profile

_LONGEST_NAME = 44  # characters that fit along a panel
_CURVE_TITLES = {
    **EDGE_CURVE_TITLES,
    "chunk_share": "Tokens in chunks",
    "new_heads": "Heads that the block before changed",
}


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else "\u2026" + name[-_LONGEST_NAME:]


def _changes(axes: Axes, intervals: Mapping[str, Interval], title: str, x: str) -> None:
    plot_runs(axes, intervals)
    label_axes(axes, title, x, "share of heads")
    axes.set_ylim(-0.02, 1.02)
    axes.legend(fontsize="small")


def pair_figure(result: Diff, pair: ModelPair, levels: Mapping[str, Interval]) -> Figure:
    """Draw the similarity maps with the alignment, and the heads that changed along it."""
    first, last = (plain_label(_short(name)) for name in result.runs)
    count = len(pair.similarity) + 1
    figure, (*maps, changes) = panels(count, result.settings["model"], 2 if count == 4 else 3)
    rows, columns = np.array(pair.alignment).T
    for axes, (metric, matrix) in zip(maps, pair.similarity.items(), strict=True):
        label_axes(axes, METRIC_BY_NAME[metric].title, f"layer of\n{last}", f"layer of\n{first}")
        draw_similarity(axes, matrix)
        axes.set_aspect("auto")
        axes.plot(columns, rows, ".-", color=BORDER_COLOUR, linewidth=0.8, markersize=3)
    _changes(changes, {"changed": pair.changed, **levels}, "Along the alignment", "aligned layers")
    names = {step: f"{a}:{b}" for step, (a, b) in enumerate(pair.alignment)}
    changes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: names.get(step, "")))
    changes.locator_params(axis="x", nbins=7)
    return figure


def series_figure(result: Diff, levels: Mapping[str, Interval]) -> Figure:
    """Draw how far each model's layers are from those of the last model."""
    figure, (axes,) = panels(1, result.settings["model"])
    figure.set_size_inches(9, 5)
    intervals = {_short(name): pair.changed_by_layer for name, pair in result.pairs.items()}
    plot_runs(axes, {**intervals, **levels})
    label_axes(axes, "Heads that differ from the last model's", "layer", "share of heads")
    figure.legend(fontsize="small", loc="outside right center")
    return figure


def _contrasts(axes: Axes, profiles: Mapping[str, Profile]) -> None:
    label_axes(axes, "Island contrast by Edge-Edit", "in the order of the legend", "contrast")
    axes.axhline(0, color="black", linewidth=0.5)
    colours = run_colours(profiles)
    for place, (name, profile) in enumerate(profiles.items()):
        if profile.contrast is not None:
            middle = profile.contrast.contrast
            margin = profile.contrast.interval[1] - middle
            axes.errorbar(place, middle, margin, fmt="o", color=colours[name], capsize=3)
    axes.set_xlim(-0.5, len(profiles) - 0.5)


def profile_figure(title: str, profiles: Mapping[str, Profile]) -> Figure:
    """Draw every run's curves, and its island contrast."""
    figure, (*grid, contrasts, legend) = panels(len(_CURVE_TITLES) + 2, title)
    for axes, (curve, heading) in zip(grid, _CURVE_TITLES.items(), strict=True):
        plot_runs(axes, {name: profile.curves[curve] for name, profile in profiles.items()})
        label_axes(axes, heading, "layer", "distance" if curve == "median_length" else "share")
    _contrasts(contrasts, profiles)
    legend.set_axis_off()
    legend.legend(grid[0].lines, [plain_label(_short(name)) for name in profiles], loc="center")
    return figure


def island_figure(title: str, profiles: Mapping[str, Profile]) -> Figure:
    """Draw every run's own Edge-Edit similarity, on one scale."""
    figure, grid = panels(len(profiles), title)
    lowest = min(profile.similarity.min() for profile in profiles.values())
    for axes, (name, profile) in zip(grid, profiles.items(), strict=True):
        contrast = "untested" if profile.contrast is None else contrast_figures(profile.contrast)
        label_axes(axes, _short(name), f"layer\nisland contrast {contrast}", "layer")
        draw_similarity(axes, profile.similarity, profile.islands.borders, lowest)
    return figure
