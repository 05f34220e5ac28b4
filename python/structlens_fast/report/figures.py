"""Figures of an analysis, as matplotlib objects. They need no display and no pyplot."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from structlens_fast.studies.structure import Structure

TITLES = {
    "cka": "CKA",
    "cos-base": "Cos-Base",
    "cos-struct": "Cos-Struct",
    "tree-edit": "Tree-Edit",
    "edge-edit": "Edge-Edit",
}
COLOURS = dict(zip(TITLES, ["#8c8c8c", "#0072b2", "#009e73", "#e69f00", "#d55e00"], strict=True))
BORDER = "#e4002b"


def panels(count: int, title: str, columns: int = 3) -> tuple[Figure, list[Any]]:
    """A figure with `count` axes. The title is the user's text, so `$` is not mathematics."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(max(4.6 * columns, 6.5), 3.8 * rows + 0.3), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def label_axes(axes: Any, title: str, x: str, y: str) -> None:
    axes.set_title(title, parse_math=False)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def overview(structure: Structure) -> Figure:
    """Each metric's mean similarity with its island borders, and the influence curves."""
    result = structure.analysis
    figure, axes = panels(len(result.metrics) + 1, result.settings["model"])
    for panel, (metric, matrix) in zip(axes, result.similarity.items(), strict=False):
        label_axes(panel, TITLES[metric], "layer", "layer")
        panel.yaxis.set_major_locator(MaxNLocator(integer=True))
        if np.isnan(matrix).all():
            panel.text(0.5, 0.5, "too few tokens", ha="center")
            continue
        figure.colorbar(panel.imshow(matrix, cmap="viridis", origin="lower"), shrink=0.85)
        for border in structure.islands[metric].borders if metric in structure.islands else []:
            panel.axhline(border - 0.5, color=BORDER, linewidth=0.8)
            panel.axvline(border - 0.5, color=BORDER, linewidth=0.8)
    for metric, curve in result.influence.items():
        axes[-1].plot(curve, ".-", color=COLOURS[metric], label=TITLES[metric])
    label_axes(axes[-1], "Influence", "block", "1 - similarity")
    axes[-1].margins(y=0.2)
    axes[-1].set_ylim(bottom=-0.02)
    axes[-1].legend(fontsize="small", ncols=3, loc="upper center")
    return figure


def contiguity(structure: Structure) -> Figure:
    """Figure 3, and the share of tokens that chunks cover."""
    figure, (left, right) = panels(2, structure.analysis.settings["model"])
    left.plot(structure.per_layer("contiguous_share"), ".-")
    label_axes(left, f"Top {structure.size}-node subtrees that are contiguous", "layer", "share")
    right.plot(structure.per_layer("chunk_share"), ".-")
    label_axes(right, f"Tokens in {structure.chunk_size}-node chunks", "layer", "share")
    return figure
