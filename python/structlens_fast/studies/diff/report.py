"""The report of a diff."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from structlens_fast._types import JsonObject
from structlens_fast.feedback import Progress, printable
from structlens_fast.report import islands
from structlens_fast.report.explorer import metric_styles, packed_sample, similarity_maps
from structlens_fast.report.page import Report
from structlens_fast.report.tables import Row, Table, interval_rows, numbered_rows
from structlens_fast.stats import Interval
from structlens_fast.studies.analysis.structure import StructureOptions
from structlens_fast.studies.diff import figures
from structlens_fast.studies.diff.cautions import cautions
from structlens_fast.studies.diff.result import Diff, ModelPair, Profile, levels_of, profile_of

_MOST_CHANGED = 10
_FEWEST_OCCURRENCES = 3  # a rarer token leads the list by chance
_TOKENS_OF_A_SAMPLE = 10
_LEVELS_NOTE = (
    "For scale: 'one block' is what the block before a layer changes, and a control or another "
    "text is what an unrelated tree does."
)


def _levels_along(pair: ModelPair) -> dict[str, Interval]:
    """Return the baselines along the alignment.

    They are the last model's, unless only the first has controls.
    """
    side = 0 if pair.a.controls and not pair.b.controls else 1
    layers = [each[side] for each in pair.alignment]
    levels = levels_of((pair.a, pair.b)[side])
    return {
        name: Interval(*(curve[layers] for curve in interval)) for name, interval in levels.items()
    }


def _alignment_table(pair: ModelPair, levels: Mapping[str, Interval]) -> Table:
    rows, columns = np.array(pair.alignment).T
    others = {name: x[rows, columns] for name, x in pair.similarity.items() if name != "edge-edit"}
    values = numbered_rows([*pair.changed, *(x.mean for x in levels.values()), *others.values()])
    return Table(
        "Heads that changed at each aligned layer",
        ["first's layer", "last's layer", "changed", "low", "high", *levels, *others],
        [[*layers, *row[1:]] for layers, row in zip(pair.alignment, values, strict=True)],
        f"Shares of the heads, with their 95% interval. {_LEVELS_NOTE}",
    )


def _token_table(pair: ModelPair) -> Table:
    tokens = [each for each in pair.changed_tokens() if each.changed > 0]
    common = [each for each in tokens if each.occurrences >= _FEWEST_OCCURRENCES]
    return Table(
        "The tokens that changed most",
        ["token", "occurrences", "changed"],
        [[printable(token), *rest] for token, *rest in (common or tokens)[:_MOST_CHANGED]],
        f"Among those that occur {_FEWEST_OCCURRENCES} times or more." if common else "",
    )


def _sample_table(pair: ModelPair) -> Table:
    changed = pair.changed_at(pair.alignment).mean(1)
    rows: list[Row] = []
    for index in np.argsort(-changed, kind="stable")[:_MOST_CHANGED].tolist():
        if changed[index] == 0:
            break
        sample = pair.b.samples[index]
        start = printable("".join(sample.running_text[:_TOKENS_OF_A_SAMPLE]))
        rows.append([index, sample.id, float(changed[index]), start])
    return Table("The samples that changed most", ["sample", "id", "changed", "start"], rows)


def _series_table(result: Diff, levels: Mapping[str, Interval]) -> Table:
    curves = [pair.changed_at(pair.counterparts).mean(0) for pair in result.pairs.values()]
    return Table(
        "Heads that differ from the last model's",
        ["layer", *result.pairs, *levels],
        numbered_rows([*curves, *(interval.mean for interval in levels.values())]),
        _LEVELS_NOTE,
    )


def _similarity_table(result: Diff) -> Table:
    rows: list[Row] = [
        [name, metric, *layers, float(value)]
        for name, pair in result.pairs.items()
        for metric, matrix in pair.similarity.items()
        for layers, value in np.ndenumerate(matrix)
    ]
    return Table("Mean similarity", ["run", "metric", "layer", "last's layer", "similarity"], rows)


def _contrast_table(profiles: Mapping[str, Profile]) -> Table:
    rows: list[Row] = [
        [name, *islands.contrast_cells(profile.contrast)]
        for name, profile in profiles.items()
        if profile.contrast is not None
    ]
    note = islands.WHAT_CONTRAST_IS if rows else islands.UNTESTED
    return Table("Island contrast by Edge-Edit", ["run", *islands.CONTRAST_COLUMNS], rows, note)


def _interval_table(result: Diff, profiles: Mapping[str, Profile]) -> Table:
    rows: list[Row] = []
    for name, profile in profiles.items():
        curves = dict(profile.curves)
        if not result.settings["of_corpora"] and name in result.pairs:
            pair = result.pairs[name]
            curves["differs from the last"] = pair.changed_by_layer
        rows += [[name, *row] for row in interval_rows(curves)]
    columns = ["run", "curve", "layer", "mean", "low", "high"]
    return Table("Every curve, with its 95% interval over the samples", columns, rows)


def build(result: Diff, keywords: dict[str, int], progress: Progress) -> Report:
    options = StructureOptions.from_keywords(keywords)
    title = result.settings["model"]
    last = list(result.runs.values())[-1]
    runs = {**result.runs, **last.controls}
    profiles = {name: profile_of(run, options) for name, run in runs.items()}
    drawn = {}
    tables = {}
    if not result.settings["of_corpora"] and len(result.runs) == 2:
        (pair,) = result.pairs.values()
        levels = _levels_along(pair)
        drawn["layer_changes"] = figures.pair_figure(result, pair, levels)
        tables["layer_changes"] = _alignment_table(pair, levels)
        tables["changed_tokens"] = _token_table(pair)
        tables["changed_samples"] = _sample_table(pair)
    elif not result.settings["of_corpora"]:
        levels = levels_of(last)
        drawn["layer_changes"] = figures.series_figure(result, levels)
        tables["layer_changes"] = _series_table(result, levels)
    drawn["profiles"] = figures.profile_figure(title, profiles)
    drawn["islands"] = figures.island_figure(title, profiles)
    tables["island_contrast"] = _contrast_table(profiles)
    found = cautions(result.runs, result.settings["of_corpora"])
    if found:
        tables = {"cautions": Table("Cautions", ["cause", "caution"], list(found)), **tables}
    summary = list(tables)
    tables["curve_intervals"] = _interval_table(result, profiles)
    if result.settings["of_corpora"]:
        return Report(title, result.settings, drawn, tables, summary)
    tables["similarity"] = _similarity_table(result)
    return Report(
        title, result.settings, drawn, tables, summary, "explorer.html", diff_data(result)
    )


def diff_data(result: Diff) -> JsonObject:
    runs = result.runs
    pairs = list(result.pairs.values())
    samples = []
    for index in range(len(result.records)):
        maps = [
            similarity_maps({metric: each[index] for metric, each in pair.by_sample.items()}, None)
            for pair in pairs
        ]
        samples.append(packed_sample([run.samples[index] for run in runs.values()], maps=maps))
    return {
        "runs": [{"name": name, "layers": len(run.samples[0].heads)} for name, run in runs.items()],
        "metrics": metric_styles(result.settings["metrics"]),
        "maps": [similarity_maps(pair.similarity, None) for pair in pairs],
        "alignments": [pair.alignment for pair in pairs],
        "samples": samples,
    }
