"""The tables that say how far an analysis can be trusted."""

from __future__ import annotations

from collections.abc import Mapping

from structlens_fast.layers.intervals import Band
from structlens_fast.report import islands
from structlens_fast.report.analysis_tables import describe_layers
from structlens_fast.report.tables import Row, Table, interval_rows, spaced
from structlens_fast.results.cautions import Outlier, find_outlier, find_shared_start
from structlens_fast.results.ranking import Stability, rank_stability
from structlens_fast.results.statistics import correlation
from structlens_fast.results.structure import Clustering, Structure


def contrast_table(structure: Structure) -> Table:
    rows: list[Row] = []
    consistency = {name: run.consistency() for name, run in structure.runs.items()}
    for metric in structure.analysis.metrics:
        for name, run in structure.runs.items():
            if metric in run.contrasts:
                ari = consistency[name][Clustering(metric, structure.options.k)].ari
                rows.append([metric, name, ari, *islands.contrast_cells(run.contrasts[metric])])
    return Table(
        f"Island contrast, k = {structure.options.k}",
        ["metric", "run", "ARI", *islands.CONTRAST_COLUMNS],
        rows,
        islands.WHAT_CONTRAST_IS,
    )


def island_verdict(structure: Structure) -> str:
    """On the last metric that has a contrast, which is Edge-Edit if that was computed."""
    if not structure.contrasts:
        return islands.UNTESTED
    metric = list(structure.contrasts)[-1]
    controls = {
        name: control.contrasts[metric]
        for name, control in structure.controls.items()
        if metric in control.contrasts
    }
    return islands.contrast_sentence(metric, structure.contrasts[metric], controls)


def interval_table(structure: Structure) -> Table:
    rows: list[Row] = []
    for name, run in structure.runs.items():
        influences = run.analysis.influence_intervals
        bands: dict[str, Band] = {
            f"{metric} influence": influences[metric] for metric in influences
        }
        rows += [
            [name, *row] for row in interval_rows(bands | run.curves | run.analysis.edge_kinds)
        ]
    return Table(
        "Every curve, with its 95% interval over the samples",
        ["run", "curve", "block or layer", "mean", "low", "high"],
        rows,
    )


def stabilities(structure: Structure) -> dict[str, Stability]:
    found = {}
    for metric in structure.analysis.metrics:
        influences = [sample.influence[metric] for sample in structure.analysis.samples]
        stability = rank_stability(influences, structure.options.seed)
        if stability is not None:
            found[metric] = stability
    return found


def stability_table(structure: Structure, by_metric: Mapping[str, Stability]) -> Table:
    analysis = structure.analysis
    rows: list[Row] = []
    for metric, stability in by_metric.items():
        with_controls = [
            correlation(analysis.influence[metric], control.influence[metric], of_ranks=True)
            for control in analysis.controls.values()
        ]
        own = [metric, stability.spearman, stability.lowest_kept]
        rows.append([*own, *(each.coefficient for each in with_controls)])
    columns = ["metric", "Spearman with a resample", "lowest quarter kept"]
    return Table(
        "Stability of the ranking of blocks",
        columns + [f"Spearman with {name}" for name in analysis.controls],
        rows,
        "Means over resamples of the samples. Near 1, other samples would give the same ranking.",
    )


def rank_table(by_metric: Mapping[str, Stability]) -> Table:
    bands = {metric: Band(each.ranks, each.low, each.high) for metric, each in by_metric.items()}
    return Table(
        "Each block's rank by influence, and its range in 95% of the resamples",
        ["metric", "block", "rank", "low", "high"],
        interval_rows(bands),
        "Rank 1 has the least influence.",
    )


def _outlier_caution(outlier: Outlier, is_of_a_model: bool) -> str:
    token = "One token of each sample" if outlier.position is None else f"Token {outlier.position}"
    sentences = [
        f"{token} holds up to {outlier.peak_share:.0%} of the variance in "
        f"{describe_layers(outlier.layers)}, so CKA there is mostly about it."
    ]
    if outlier.blocks:
        sentences.append(f"So is the influence of these blocks: {spaced(outlier.blocks)}.")
    if outlier.position == 0:
        sentences.append("As the root, it can drive Cos-Struct too.")
    if not is_of_a_model:
        sentences.append("Leave it out of the states.")
    elif outlier.position == 0:
        sentences.append("--select content leaves it out.")
    else:
        sentences.append("A function as select= can leave it out.")
    return " ".join(sentences)


def caution_table(structure: Structure) -> Table:
    analysis = structure.analysis
    rows: list[Row] = []
    outlier = find_outlier(analysis.samples)
    if outlier and {"cka", "cos-struct"}.intersection(analysis.metrics):
        rows.append(["one token", _outlier_caution(outlier, analysis.is_of_a_model)])
    shared = find_shared_start(structure)
    if shared:
        caution = (
            f"{shared.tokens:.0%} of the tokens and {shared.subtrees:.0%} of the top subtrees lie "
            "in a start that another sample has too, such as the shots of a prompt. The samples "
            "then agree whatever the model does, and the intervals are too narrow."
        )
        if analysis.settings.get("select") != "last":
            caution += " --select last keeps only the question, or a chat's last turn."
        rows.append(["shared start", caution])
    return Table("Cautions", ["cause", "caution"], rows)
