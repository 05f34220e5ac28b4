"""Ranks the blocks, by a metric's influence or by measured loss."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from structlens_fast._types import Floats
from structlens_fast.feedback import Progress
from structlens_fast.models.capture import LayerReader
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.spans import Spans
from structlens_fast.models.types import Windows
from structlens_fast.results.statistics import mean_of_defined
from structlens_fast.runs.batches import batched_windows
from structlens_fast.runs.run import Run
from structlens_fast.studies.pipeline import Method, compare_layers
from structlens_fast.studies.pruning.cursor import Cursor

_SLEB_WINDOWS = 4


def mean_influence(
    reader: LayerReader, windows: Windows, metrics: tuple[str, ...], run: Run
) -> dict[str, Floats]:
    """Layers stream past; only neighbours are ever held."""
    method = Method(metrics, adjacent=True, threads=run.threads)
    samples = []
    for rows in batched_windows(reader.model, windows):
        samples += [comparison.influence() for comparison in compare_layers(reader, rows, method)]
        run.progress("influence", len(samples), len(windows))
    return {metric: mean_of_defined([sample[metric] for sample in samples]) for metric in metrics}


def lowest(scores: Floats, count: int, barred: Collection[int]) -> list[int]:
    """The `count` blocks of least score."""
    ascending = np.argsort(scores, kind="stable").tolist()
    return sorted([block for block in ascending if block not in barred][:count])


def sleb(
    spans: Spans,
    predictor: Predictor,
    windows: Windows,
    count: int,
    barred: Collection[int],
    progress: Progress,
) -> list[int]:
    """As Song et al. do: in each round, the block without which the loss is lowest."""
    start = Cursor.at_start(spans, windows[:_SLEB_WINDOWS])
    removed: list[int] = []
    for done in range(count):
        cursor = start.copy()
        losses = {}
        for block in sorted(set(range(spans.depth)) - {*removed, *barred}):
            cursor.advance_without(block, removed)
            losses[block] = cursor.mean_loss(predictor, without=[*removed, block])
        removed.append(min(losses, key=losses.__getitem__))
        progress("SLEB", done + 1, count)
    return sorted(removed)
