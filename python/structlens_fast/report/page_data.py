"""What the explorer reads. Each sample is packed on its own, and unpacked when it is shown."""

from __future__ import annotations

import base64
import gzip
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping

import numpy as np

from structlens_fast._types import Floats, Heads, JsonObject
from structlens_fast.feedback import printable
from structlens_fast.layers.edges import first_copies
from structlens_fast.layers.islands import Islands
from structlens_fast.layers.metrics import METRIC_BY_NAME
from structlens_fast.report.analysis_tables import PATTERN_COLUMNS, pattern_row
from structlens_fast.results.analysis import Sample
from structlens_fast.results.diff import Diff
from structlens_fast.results.structure import Structure
from structlens_fast.trees.edit import tree_edit_mapping

_PATTERNS_PER_RANKING = 10
_DECIMALS = 4
_TOKENS_IN_LABEL = 12
_COMPRESSION_LEVEL = 6
_TREE_EDIT = "tree-edit"
_MOST_TOKENS_WITH_EDITS = 8192  # a mapping is quadratic in time and memory
_KEPT = "k"
_RENAMED = "r"
_INSERTED = "i"
# All but the white space that a browser lays out.
_NOT_LAYOUT = re.compile("[^\n\t \u00a0\u3000]+")


def _packed(content: JsonObject) -> str:
    data = json.dumps(content, separators=(",", ":"), allow_nan=False).encode()
    return base64.b64encode(gzip.compress(data, _COMPRESSION_LEVEL, mtime=0)).decode()


def _rounded(values: Floats) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.round(_DECIMALS).tolist()]


def _maps(similarity: Mapping[str, Floats], islands: Mapping[str, Islands] | None) -> JsonObject:
    """Within one model, which has islands, a matrix is symmetric and its lower half will do."""
    matrices = {
        metric: [_rounded(row if islands is None else row[: i + 1]) for i, row in enumerate(matrix)]
        for metric, matrix in similarity.items()
    }
    labels = {metric: found.labels for metric, found in (islands or {}).items()}
    return {"similarity": matrices, "islands": labels}


def _offsets(heads: Heads) -> list[list[int | None]]:
    """Each token's distance from its head, or null where the layer before had the same head."""
    offsets = (np.arange(heads.shape[1]) - heads).astype(object)
    offsets[1:][heads[1:] == heads[:-1]] = None
    return offsets.tolist()


def _edits(heads: Heads) -> list[str]:
    """For each layer, what Tree-Edit counted since the one before: a letter for each token."""
    layers = [_KEPT * heads.shape[1]]
    for before, after in itertools.pairwise(heads):
        olds, news = tree_edit_mapping(before, after)[1].T
        letters = np.full(len(after), _INSERTED)
        letters[news] = np.where(olds == news, _KEPT, _RENAMED)
        layers.append("".join(letters.tolist()))
    return layers


def _sample(samples: list[Sample], **more: object) -> JsonObject:
    """`samples` has the same text in each run."""
    shortest = min(samples, key=lambda sample: len(sample.tokens))
    pieces = [_NOT_LAYOUT.sub(lambda m: printable(m[0]), x) for x in shortest.running_text]
    content = {
        "pieces": pieces,
        "copies": (np.arange(len(pieces)) - first_copies(shortest.labels)).tolist(),
        "trees": [_offsets(sample.heads[:, : len(pieces)]) for sample in samples],
        **more,
    }
    # Prompts share their start, so it is their end that tells them apart.
    end = " ".join("".join(pieces[-_TOKENS_IN_LABEL:]).split())
    return {"label": f"{len(pieces):,} tokens, \u2026{end}", "packed": _packed(content)}


def _metrics(names: Iterable[str]) -> list[JsonObject]:
    metrics = [METRIC_BY_NAME[name] for name in names]
    return [{"name": each.name, "title": each.title, "colour": each.colour} for each in metrics]


def _analysis_sample(structure: Structure, index: int) -> JsonObject:
    sample = structure.analysis.samples[index]
    found = structure.samples[index]
    islands = {metric: x for (metric, k), x in found.islands.items() if k == structure.options.k}
    patterns = [
        {"cells": pattern_row(ranking, x, sample.tokens), "nodes": x.nodes, "layers": x.layers}
        for ranking, ranked in found.patterns.by_ranking.items()
        for x in ranked[:_PATTERNS_PER_RANKING]
    ]
    total = found.patterns.total
    count = "not counted" if total is None else f"{total:,}"
    edits = None
    if _TREE_EDIT in structure.analysis.metrics and len(sample.tokens) <= _MOST_TOKENS_WITH_EDITS:
        edits = _edits(sample.heads)
    maps = [_maps(sample.similarity, islands)]
    return _sample([sample], maps=maps, patterns=patterns, count=count, edits=edits)


def analysis_data(structure: Structure) -> JsonObject:
    analysis = structure.analysis
    return {
        "runs": [{"name": analysis.settings["model"], "layers": len(analysis.samples[0].heads)}],
        "metrics": _metrics(analysis.metrics),
        "maps": [_maps(analysis.similarity, structure.islands)],
        "bands": {
            metric: [_rounded(band.low), _rounded(band.high)]
            for metric, band in analysis.influence_intervals.items()
        },
        "samples": [_analysis_sample(structure, index) for index in range(len(analysis.samples))],
        "size": structure.options.size,
        "patternColumns": PATTERN_COLUMNS,
    }


def diff_data(result: Diff) -> JsonObject:
    runs = result.runs
    pairs = list(result.pairs.values())
    samples = []
    for index in range(len(result.records)):
        maps = [
            _maps({metric: each[index] for metric, each in pair.by_sample.items()}, None)
            for pair in pairs
        ]
        samples.append(_sample([run.samples[index] for run in runs.values()], maps=maps))
    return {
        "runs": [{"name": name, "layers": len(run.samples[0].heads)} for name, run in runs.items()],
        "metrics": _metrics(result.settings["metrics"]),
        "maps": [_maps(pair.similarity, None) for pair in pairs],
        "alignments": [pair.alignment for pair in pairs],
        "samples": samples,
    }
