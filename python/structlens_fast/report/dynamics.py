"""The report of a dynamics run: the second paper's Figures 1-3 and Tables 1-2."""

from __future__ import annotations

from dataclasses import astuple
from string import ascii_uppercase as LETTERS

import numpy as np
from matplotlib.figure import Figure

from structlens_fast.report.document import Report
from structlens_fast.report.figures import label_axes, panels
from structlens_fast.report.tables import Table
from structlens_fast.studies.trajectories import Dynamics, QuestionSet

_OUTCOMES = ((True, "correct", "#0072b2"), (False, "incorrect", "#d55e00"))


def _trajectories(sets: list[QuestionSet], title: str) -> Figure:
    figure, axes = panels(len(sets), title)
    for panel, found in zip(axes, sets, strict=True):
        for correct, name, colour in _OUTCOMES:
            if curves := found.trajectories(correct):
                panel.plot(curves[0], color=colour, label=f"{name}: top label")
                panel.plot(curves[1], "--", color=colour, label=f"{name}: the rest")
        label_axes(panel, found.name, "layer", "probability among the labels")
        panel.set_ylim(0, 1)
    axes[0].legend(fontsize="small")
    return figure


def _depths(sets: list[QuestionSet], title: str) -> Figure:
    figure, axes = panels(len(sets), title)
    for panel, found in zip(axes, sets, strict=True):
        layers = len(found.kept[0].probabilities)
        for correct, name, colour in _OUTCOMES:
            if depths := found.depths(correct):
                shares = np.bincount(depths, minlength=layers) / len(depths)
                panel.bar(
                    np.arange(layers) + 0.2 - 0.4 * correct, shares, 0.4, color=colour, label=name
                )
        label_axes(panel, found.name, "prediction depth (layer)", "share of answers")
    axes[0].legend(fontsize="small")
    return figure


def _kappa(result: Dynamics, title: str) -> Figure:
    figure, (panel,) = panels(1, title)
    sets = [found for found in result.sets if found.depth_difference is not None]
    points = [
        panel.plot(found.kappa, found.depth_difference, "os^"[number // 10 % 3])[0]
        for number, found in enumerate(sets)
    ]
    figure.set_figwidth(8.5)
    legend = figure.legend(
        points, [s.name for s in sets], loc="outside right center", fontsize="small"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    panel.set(xlabel="kappa", ylabel="depth of incorrect - correct answers")
    if fit := result.kappa_fit():
        ends = np.array(panel.get_xlim())
        panel.plot(ends, fit[0] * ends + fit[1], color="grey")
        panel.set_title(f"slope {fit[0]:.2f}, p = {fit[2]:.2g}")
    return figure


def _tables(result: Dynamics) -> dict[str, Table]:
    fit, test = result.kappa_fit(), result.border_test()
    tables = {
        "sets": Table(
            "Incorrectness and prediction depth",
            [
                "set",
                "asked",
                "kept",
                "accuracy",
                "kappa",
                "depth difference",
                "r",
                "s.e.",
                "p",
                "remark",
            ],
            [
                [
                    s.name,
                    s.asked,
                    len(s.kept),
                    s.accuracy,
                    s.kappa,
                    s.depth_difference,
                    *s.depth_correlation,
                    s.remark,
                ]
                for s in result.sets
            ],
            f"Depth difference against kappa: slope {fit[0]:.3f}, p = {fit[2]:.3g}."
            if fit
            else "A line of depth difference against kappa needs three sets with both outcomes.",
        )
    }
    if test:
        tables["borders"] = Table(
            "Decisions that fall on an island border",
            ["questions", "on a border", "by chance", "p", "with others' borders", "p, shuffled"],
            [list(astuple(test))],
            "Permutation tests: of each question's layers, and of the depths among questions.",
        )
    tables["questions"] = Table(
        "Questions",
        ["set", "question", "answer", "choice", "kept", "depth", "island borders"],
        [
            [
                t.set,
                t.question,
                LETTERS[t.answer],
                LETTERS[t.choice],
                t.kept,
                t.depth,
                " ".join(map(str, t.borders)),
            ]
            for t in result.traces
        ],
        "Depths and borders are layers. A border is the first layer of an island.",
    )
    return tables


def dynamics_report(result: Dynamics) -> Report:
    lens = "logit" if result.settings["lens"] == "logit" else "tuned"
    title, tables = f"{result.settings['model']}, {lens} lens", _tables(result)
    figures = {}
    if sets := [found for found in result.sets if found.kept]:
        figures = {"trajectories": _trajectories(sets, title), "depths": _depths(sets, title)}
    if any(found.depth_difference is not None for found in sets):
        figures["kappa"] = _kappa(result, title)
    return Report(title, result.settings, figures, tables, list(tables)[:-1])
