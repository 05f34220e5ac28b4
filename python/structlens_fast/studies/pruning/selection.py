"""Ranks the blocks, by a metric's influence or by measured loss, and proposes sets to remove."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from structlens_fast._types import Floats
from structlens_fast.feedback import Progress
from structlens_fast.models.anatomy import shared_key_producers
from structlens_fast.models.capture import LayerReader
from structlens_fast.models.edits import Edits
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.removal import Removal
from structlens_fast.models.spans import Spans
from structlens_fast.models.types import Model, Windows
from structlens_fast.results.statistics import mean_of_defined
from structlens_fast.runs.batches import batched_windows
from structlens_fast.runs.run import Run
from structlens_fast.studies.pipeline import Method, compare_layers
from structlens_fast.studies.pruning.calibration import Calibration
from structlens_fast.studies.pruning.cursor import Cursor
from structlens_fast.studies.pruning.repair import Repairer

#: The name of the ranking by measured loss.
LOSS = "loss"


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


def loss_without_each(
    spans: Spans,
    predictor: Predictor,
    repairer: Repairer | None,
    calibration: Calibration,
    progress: Progress,
) -> Floats:
    """The held-out loss with each block alone removed, and the gap repaired."""
    held_out = Cursor.at_start(spans, calibration.held_out_per_block)
    losses = [held_out.mean_loss(predictor, without=[0])]
    before_gap = Cursor.at_start(spans, calibration.fit_per_block if repairer else [])
    at_gap = before_gap.copy()
    at_gap.advance_to(1)
    for block in range(1, spans.depth):
        held_out.advance_to(block - 1)
        after_gap = at_gap.copy()
        after_gap.advance_to(block + 1)
        with Edits() as edits:
            if repairer and block - 1 in repairer.projections:
                repairer.fit_gap(before_gap, after_gap, edits)
            losses.append(held_out.mean_loss(predictor, without=[block]))
        before_gap = at_gap
        at_gap = after_gap
        progress("each block alone", block + 1, spans.depth)
    return np.array(losses)


def _ascending(scores: Floats, barred: Collection[int]) -> list[int]:
    return [block for block in np.argsort(scores, kind="stable").tolist() if block not in barred]


def lowest(scores: Floats, count: int, barred: Collection[int]) -> list[int]:
    """The `count` blocks of least score."""
    return sorted(_ascending(scores, barred)[:count])


def lowest_spread(scores: Floats, count: int, barred: Collection[int]) -> list[int]:
    """As `lowest`, but the neighbours of chosen blocks wait until no others are left."""
    waiting = _ascending(scores, barred)
    chosen: list[int] = []
    while waiting and len(chosen) < count:
        apart = [block for block in waiting if block - 1 not in chosen and block + 1 not in chosen]
        block = apart[0] if apart else waiting[0]
        chosen.append(block)
        waiting.remove(block)
    return sorted(chosen)


def candidates(
    model: Model, rankings: dict[str, Floats], count: int
) -> dict[tuple[int, ...], list[str]]:
    """Each ranking's choice, and the loss's spread out too, with the names of their proposers."""
    barred = shared_key_producers(model)
    proposed: dict[tuple[int, ...], list[str]] = {}
    for name, scores in rankings.items():
        if np.isnan(scores).any():
            continue
        blocks = lowest(scores, count, barred)
        proposed.setdefault(tuple(blocks), []).append(name)
        if name == LOSS:
            spread = lowest_spread(scores, count, barred)
            if spread != blocks:
                proposed.setdefault(tuple(spread), []).append(f"{name}, spread")

    possible = {}
    refusal = ValueError(f"this model cannot lose {count} blocks")
    for candidate, names in proposed.items():
        try:
            Removal(model, candidate).check()
        except ValueError as error:
            refusal = error
            continue
        if len(candidate) == count:
            possible[candidate] = names
    if not possible:
        raise refusal
    return possible
