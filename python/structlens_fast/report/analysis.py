"""The report of an analysis."""

from __future__ import annotations

from functools import partial

from structlens_fast.report import analysis_checks as checks
from structlens_fast.report import analysis_figures as figures
from structlens_fast.report import analysis_tables as tables
from structlens_fast.report.document import Report
from structlens_fast.report.exports import conllu, viewer_json
from structlens_fast.report.page_data import analysis_data
from structlens_fast.results.structure import Structure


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
        template="explorer.html",
        data=analysis_data(structure),
        extra_files={
            f"trees/{index:06d}.{suffix}": partial(write, sample)
            for index, sample in enumerate(analysis.samples)
            for suffix, write in (("json", viewer_json), ("conllu", conllu))
        },
    )
