"""The tables of a corpus study."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from structlens_fast.report.tables import Table
from structlens_fast.studies.structure import Structure

PATTERN_COLUMNS = ["ranking", "subtree", "support", "layers", "absence interval"]


def runs(layers: Sequence[int]) -> str:
    """`layers 0-3, 7`. The word also keeps spreadsheets from reading a date."""
    groups = itertools.groupby(enumerate(layers), key=lambda pair: pair[1] - pair[0])
    spans = ([layer for _, layer in group] for _, group in groups)
    listed = ", ".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
    return f"layer{'s' * (len(layers) > 1)} {listed}"


def _island_rows(metric: str, islands: Any) -> list[list[Any]]:
    members = zip(islands.layers, islands.conductance, strict=True)
    return [[metric, number, runs(layers), cut] for number, (layers, cut) in enumerate(members)]


def island_table(structure: Structure) -> Table:
    return Table(
        f"Islands of the mean similarity, k = {structure.k}",
        ["metric", "island", "layers", "conductance"],
        [row for entry in structure.islands.items() for row in _island_rows(*entry)],
        "Layer 0 is the input of block 0. Lower conductance means a sharper border.",
    )


def sample_island_table(structure: Structure) -> Table:
    rows = [
        [index, k, *row]
        for index, sample in enumerate(structure.samples)
        for (metric, k), islands in sample.islands.items()
        for row in _island_rows(metric, islands)
    ]
    return Table("Islands", ["sample", "k", "metric", "island", "layers", "conductance"], rows)


def consistency_table(structure: Structure) -> Table:
    return Table(
        "Consistency of the islands across samples",
        ["metric", "k", "ARI", "ARI sd", "conductance", "conductance sd"],
        [[*key, *values] for key, values in structure.consistency().items()],
        "The adjusted Rand index is over all pairs of samples, so it needs at least two.",
    )


def pattern_rows(structure: Structure, index: int, limit: int | None = None) -> list[list[Any]]:
    tokens = structure.analysis.samples[index].tokens
    return [
        [ranking, p.s_expression(tokens), p.support, runs(p.layers), p.absence_interval]
        for ranking, patterns in structure.samples[index].patterns.items()
        for p in patterns[:limit]
    ]


def subtree_table(structure: Structure) -> Table:
    indices = range(len(structure.samples))
    rows = [[index, *row] for index in indices for row in pattern_rows(structure, index)]
    return Table("Frequent subtrees", ["sample", *PATTERN_COLUMNS], rows)


def layer_table(structure: Structure) -> Table:
    names = ["contiguous_share", "chunk_count", "chunk_share"]
    curves = zip(*(structure.per_layer(name).tolist() for name in names), strict=True)
    rows = [[layer, *values] for layer, values in enumerate(curves)]
    return Table("Contiguous subtrees and chunks per layer", ["layer", *names], rows)


def similarity_table(structure: Structure) -> Table:
    rows = [
        [metric, layer, *values]
        for metric, matrix in structure.analysis.similarity.items()
        for layer, values in enumerate(matrix.tolist())
    ]
    return Table("Mean similarity", ["metric", "layer", *map(str, range(len(rows[0]) - 2))], rows)
