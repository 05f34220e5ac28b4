"""The report of an analysis."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from structlens_fast.report import figures
from structlens_fast.report import structure_tables as tables
from structlens_fast.report.document import Report
from structlens_fast.report.exports import conllu, viewer_json
from structlens_fast.report.tables import influence_table, printable
from structlens_fast.studies.results import Analysis
from structlens_fast.studies.structure import Structure, study_structure
from structlens_fast.trees.inputs import Floats

PATTERNS_ON_PAGE = 10


def _numbers(values: Floats) -> Any:
    return np.where(np.isnan(values), None, values.round(4)).tolist()  # type: ignore[call-overload]


def _view(similarity: dict[str, Floats], islands: dict[str, Any]) -> dict[str, Any]:
    return {
        "similarity": {metric: _numbers(matrix) for metric, matrix in similarity.items()},
        "islands": {metric: found.labels for metric, found in islands.items()},
    }


def _page_data(structure: Structure) -> dict[str, Any]:
    analysis, samples = structure.analysis, []
    for index, (sample, found) in enumerate(zip(analysis.samples, structure.samples, strict=True)):
        islands = {
            metric: value for (metric, k), value in found.islands.items() if k == structure.k
        }
        samples.append(
            {
                **_view(sample.similarity, islands),
                "tokens": [printable(token) for token in sample.tokens],
                # Most heads are near their token, so the offsets are short to write.
                "offsets": (np.arange(len(sample.tokens)) - sample.heads).tolist(),
                "patterns": tables.pattern_rows(structure, index, PATTERNS_ON_PAGE),
                "count": "not counted"
                if found.pattern_count is None
                else f"{found.pattern_count:,}",
            }
        )
    return {
        "metrics": [[m, figures.TITLES[m], figures.COLOURS[m]] for m in analysis.metrics],
        "mean": _view(analysis.similarity, structure.islands),
        "samples": samples,
        "size": structure.size,
        "patternColumns": tables.PATTERN_COLUMNS,
    }


def analysis_report(analysis: Analysis, **options: Any) -> Report:
    structure = study_structure(analysis, **options)
    all_tables = {
        "influence": influence_table(analysis),
        "islands": tables.island_table(structure),
        "consistency": tables.consistency_table(structure),
        "sample_islands": tables.sample_island_table(structure),
        "subtrees": tables.subtree_table(structure),
        "layers": tables.layer_table(structure),
        "similarity": tables.similarity_table(structure),
    }
    shown = ["influence", "islands", "consistency"][: 3 if len(analysis.samples) > 1 else 2]
    return Report(
        analysis.settings["model"],
        analysis.settings,
        {"overview": figures.overview(structure), "contiguity": figures.contiguity(structure)},
        all_tables,
        [name for name in shown if all_tables[name].rows],
        "analysis.html",
        _page_data(structure),
        {
            f"trees/{index:06d}.{suffix}": partial(write, sample)
            for index, sample in enumerate(analysis.samples)
            for suffix, write in (("json", viewer_json), ("conllu", conllu))
        },
    )
