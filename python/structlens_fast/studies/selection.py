"""Chooses the blocks to remove: by one metric's influence, or by measured loss."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from structlens_fast.feedback import Progress
from structlens_fast.layers.similarity import influence_of
from structlens_fast.models.edits import Edits
from structlens_fast.models.removal import Removal
from structlens_fast.models.scoring import total_loss
from structlens_fast.models.spans import Spans
from structlens_fast.studies.analysis import Method
from structlens_fast.studies.repair import Repairer, Windows
from structlens_fast.studies.results import mean_of_defined
from structlens_fast.trees.inputs import Floats


def sample_influence(model: Any, ids: Sequence[int], method: Method) -> dict[str, Floats]:
    (comparison,) = method.compare(model, [ids])
    return {metric: influence_of(matrix) for metric, matrix in comparison.finish().items()}


def mean_influence(
    model: Any, windows: Windows, metrics: tuple[str, ...], threads: int | None, progress: Progress
) -> dict[str, Floats]:
    """Layers stream past; only neighbours are ever held."""
    method, found = Method(metrics, adjacent=True, threads=threads), []
    for ids in windows:
        found.append(sample_influence(model, ids, method))
        progress("influence", len(found), len(windows))
    return {metric: mean_of_defined([sample[metric] for sample in found]) for metric in metrics}


def lowest(
    scores: Floats, count: int, barred: Iterable[int] = (), apart: bool = False
) -> list[int]:
    """The `count` blocks of least score. `apart` puts off the neighbours of chosen ones."""
    waiting = [block for block in np.argsort(scores, kind="stable").tolist() if block not in barred]
    chosen: list[int] = []
    while waiting and len(chosen) < count:
        free = (b for b in waiting if not apart or not {b - 1, b + 1} & set(chosen))
        chosen.append(next(free, waiting[0]))
        waiting.remove(chosen[-1])
    return sorted(chosen)


def mean_loss(
    spans: Spans, windows: Windows, skip: Sequence[int], start: int = 0, states: Any = None
) -> float:
    """Per token, without the blocks in `skip`. `states` holds each window's layer `start`."""
    total = 0.0
    for index, ids in enumerate(windows):
        with spans.resumed(start, states[index] if states else None, skip):
            total += total_loss(spans.model, ids)
    return total / sum(len(ids) - 1 for ids in windows) if math.isfinite(total) else math.inf


def loss_without_each(
    spans: Spans, repairer: Repairer | None, fit: Windows, held_out: Windows, progress: Progress
) -> Floats:
    """The held-out loss with each block alone removed, and the gap repaired."""
    depth, windows = len(spans.blocks), [*held_out, *(fit if repairer else [])]
    losses = [mean_loss(spans, held_out, [0])]
    before = [spans.advance(ids, None, 0, 0) for ids in windows]  # layer block - 1
    here = [spans.advance(ids, x, 0, 1) for ids, x in zip(windows, before, strict=True)]
    for block in range(1, depth):
        after = [
            spans.advance(ids, x, block, block + 1) for ids, x in zip(windows, here, strict=True)
        ]
        with Edits() as edits:
            if repairer and block - 1 in repairer.projections:
                first = len(held_out)
                repairer.fit_gap(block - 1, fit, before[first:], after[first:], edits)
            losses.append(mean_loss(spans, held_out, [block], block - 1, before))
        before, here = here, after
        progress("each block alone", block + 1, depth)
    return np.array(losses)


def candidates(
    spans: Spans, rankings: dict[str, Floats], count: int
) -> dict[tuple[int, ...], list[str]]:
    """Each ranking's choice, and the loss's spread out too, if the model can lose those blocks."""
    proposed: dict[tuple[int, ...], list[str]] = {}
    for name, scores in rankings.items():
        for apart in [False, True][: 0 if np.isnan(scores).any() else 1 + (name == "loss")]:
            blocks = tuple(lowest(scores, count, spans.must_run, apart))
            if name not in proposed.setdefault(blocks, []):
                proposed[blocks].append(f"{name}, spread" if apart else name)
    possible, refusal = {}, ValueError(f"this model cannot lose {count} blocks")
    for blocks, names in proposed.items():
        try:
            if len(Removal(spans.model, blocks).removed) == count:
                possible[blocks] = names
        except ValueError as error:
            refusal = error
    if not possible:
        raise refusal
    return possible
