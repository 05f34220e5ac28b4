"""The report of an analysis."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from structlens_fast._types import Floats, JsonObject
from structlens_fast.feedback import printable
from structlens_fast.layers.islands import Islands
from structlens_fast.layers.metrics import METRIC_BY_NAME
from structlens_fast.report import analysis_checks as checks
from structlens_fast.report import analysis_figures as figures
from structlens_fast.report import analysis_tables as tables
from structlens_fast.report.document import Report
from structlens_fast.report.exports import conllu, viewer_json
from structlens_fast.results.structure import Structure

_PATTERNS_ON_PAGE = 10
_DECIMALS_ON_PAGE = 4


def _json_matrix(matrix: Floats) -> list[list[float | None]]:
    rows = matrix.round(_DECIMALS_ON_PAGE).tolist()
    return [[None if math.isnan(value) else value for value in row] for row in rows]


def _heat_maps(similarity: dict[str, Floats], islands: dict[str, Islands]) -> JsonObject:
    return {
        "similarity": {metric: _json_matrix(matrix) for metric, matrix in similarity.items()},
        "islands": {metric: found.labels for metric, found in islands.items()},
    }


def _sample_data(structure: Structure, index: int) -> JsonObject:
    sample = structure.analysis.samples[index]
    found = structure.samples[index]
    islands = {
        metric: each for (metric, k), each in found.islands.items() if k == structure.options.k
    }
    total = found.patterns.total
    return {
        **_heat_maps(sample.similarity, islands),
        "tokens": [printable(token) for token in sample.tokens],
        # Most heads are near their token, so the offsets are short to write.
        "offsets": (np.arange(len(sample.tokens)) - sample.heads).tolist(),
        "patterns": tables.pattern_rows(structure, index, _PATTERNS_ON_PAGE),
        "count": "not counted" if total is None else f"{total:,}",
    }


def _page_data(structure: Structure) -> JsonObject:
    analysis = structure.analysis
    metrics = [METRIC_BY_NAME[name] for name in analysis.metrics]
    return {
        "metrics": [[metric.name, metric.title, metric.colour] for metric in metrics],
        "mean": _heat_maps(analysis.similarity, structure.islands),
        "samples": [_sample_data(structure, index) for index in range(len(analysis.samples))],
        "hasControls": bool(structure.controls),
        "size": structure.options.size,
        "patternColumns": tables.PATTERN_COLUMNS,
    }


def analysis_report(structure: Structure) -> Report:
    analysis = structure.analysis
    stabilities = checks.stabilities(structure)
    all_tables = {
        "influence": tables.influence_table(analysis),
        "islands": tables.island_table(structure, checks.island_verdict(structure)),
        "consistency": tables.consistency_table(structure),
        "sample_islands": tables.sample_island_table(structure),
        "subtrees": tables.subtree_table(structure),
        "layers": tables.layer_table(structure),
        "similarity": tables.similarity_table(analysis),
        "island_contrast": checks.contrast_table(structure),
        "edge_kinds": tables.edge_table(analysis),
        "curve_intervals": checks.interval_table(structure),
        "rank_stability": checks.stability_table(structure, stabilities),
        "block_ranks": checks.rank_table(stabilities),
        "sample_sources": tables.source_table(analysis),
        "cautions": checks.caution_table(structure),
    }
    summary = ["influence", "islands"]
    if len(analysis.samples) > 1:
        summary += ["island_contrast", "consistency", "rank_stability"]
    summary.append("cautions")
    return Report(
        title=analysis.settings["model"],
        settings=analysis.settings,
        figures={
            "overview": figures.overview(structure),
            "contiguity": figures.contiguity(structure),
            "edge_kinds": figures.edge_kinds(structure),
        },
        tables=all_tables,
        summary=[name for name in summary if all_tables[name].rows],
        template="analysis.html",
        data=_page_data(structure),
        extra_files={
            f"trees/{index:06d}.{suffix}": partial(write, sample)
            for index, sample in enumerate(analysis.samples)
            for suffix, write in (("json", viewer_json), ("conllu", conllu))
        },
    )
