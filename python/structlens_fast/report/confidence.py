"""The report of a confidence run: the paper's Figure 4 and Table 4."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from structlens_fast._types import Floats
from structlens_fast.report.document import Report
from structlens_fast.report.figures import label_axes, panels, plot_metric
from structlens_fast.report.tables import Table, numbered_rows
from structlens_fast.results.confidence import Confidence


def _min_max(curve: Floats) -> Floats:
    return (curve - curve.min()) / (np.ptp(curve) or 1)


def _figure(title: str, lost: Floats, influence: dict[str, Floats]) -> Figure:
    figure, (axes,) = panels(1, title)
    axes.bar(range(len(lost)), _min_max(lost), color="#d9dde3", label="Confidence lost")
    for metric, curve in influence.items():
        plot_metric(axes, metric, _min_max(curve))
    label_axes(axes, "", "block", "min-max normalised")
    figure.legend(loc="outside lower center", ncols=3, fontsize="small")
    return figure


def confidence_report(result: Confidence) -> Report:
    title = result.settings["model"]
    lost = result.degradation.mean(axis=0)
    influence = result.influence
    tables = {
        "blocks": Table(
            "Confidence lost and influence, per block",
            ["block", "confidence lost", *influence],
            numbered_rows([lost, *influence.values()]),
        ),
        "correlations": Table(
            "Correlation of influence with confidence lost",
            ["metric", "Pearson", "Pearson p", "Spearman", "Spearman p"],
            [[metric, *values] for metric, values in result.correlations().items()],
            "Over all (sample, block) pairs. A dash means too few pairs, or no variation.",
        ),
    }
    figures = {"confidence": _figure(title, lost, influence)}
    return Report(title, result.settings, figures, tables, summary=list(tables))
