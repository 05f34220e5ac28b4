"""Greedy generation with each block skipped in turn, reusing the work of the blocks before it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence

import torch

from structlens_fast.models.scoring import Step, greedy, step
from structlens_fast.models.spans import Spans


def skipped_probabilities(
    spans: Spans, ids: Sequence[int], layers: Sequence[torch.Tensor], dense: Step, limit: int
) -> Iterator[list[float]]:
    """For each block, the probabilities of the tokens generated without it.

    `layers` and `dense` come from the dense model's pass over `ids`; its cache is left unchanged.
    """
    model, cached = spans.model, dense.cache
    plain_cache = not spans.must_run and not getattr(model, "_is_stateful", False)
    for block in range(len(spans.blocks)):
        if limit == 1:
            with spans.resumed(block, layers[block], [block]):
                start = step(model, ids, 1)
        elif plain_cache and hasattr(cached, "layers"):
            with spans.resumed(block, layers[block], [block]):
                start = step(model, ids, 1, keep=True)
            # Up to the skipped block, the keys and values are the dense model's.
            start.cache.layers[: block + 1] = copy.deepcopy(cached.layers[: block + 1])
        else:
            with spans.overwritten([block]):
                start = step(model, ids, 1, keep=True)
        with spans.overwritten([block]):
            probabilities = greedy(model, start, limit)[1]
        yield probabilities
