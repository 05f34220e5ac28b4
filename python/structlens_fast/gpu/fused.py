"""Forward trees in Triton, for a whole batch, with one copy back to the host.

1. Rows are centred, scaled by a power of two and rounded to float16.
2. Identical rows are linked, by sorting their hashes.
3. Tensor cores multiply the lower triangle. With N the rows' squared lengths, a squared distance is
   then off by at most (N_i + N_j)(2^-10 + d 2^-22): the first term for float16, and the second for
   float32 sums that may truncate. That rules out all but a few keys.
4. Those are measured in float64. An item with a near tie, or out of range, is left unsettled.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from structlens_fast._arrays import slices
from structlens_fast._types import Integers
from structlens_fast.gpu import kernels
from structlens_fast.gpu.batch import Trees, centres, to_device
from structlens_fast.gpu.repeats import hash_factors

# The working memory: float16 entries unless one item has more, and bounds of 24 bytes each.
MOST_ENTRIES = 2**28
MOST_BOUNDS = 2**24
SIFT_OPTIONS = {"num_warps": 8, "num_stages": 3}

_FLOAT16_ERROR = 1.01 * 2.0**-10
_SUM_ERROR = 2.0**-22
_OTHER_TERMS = 64  # for the few operations around the dot product


@dataclass(frozen=True)
class _Output:
    """Each is [items, n]."""

    heads: torch.Tensor
    squares: torch.Tensor
    flags: torch.Tensor


def fused_trees(states: torch.Tensor, lengths: Integers) -> Trees:
    """Build the trees of `states` [items, n, d], of at most 32 bits, on the current device."""
    count, n, width = states.shape
    on_device = to_device(lengths, states)
    heads = states.new_zeros((count, n), dtype=torch.int32)
    squares = states.new_zeros((count, n), dtype=torch.float64)
    flags = torch.zeros_like(heads)
    bounds_of_a_tile = kernels.SIDE.value * math.ceil(n / kernels.SIDE.value)
    at_once = min(MOST_ENTRIES // (n * _padded(width)), MOST_BOUNDS // bounds_of_a_tile)
    for part in slices(count, max(at_once, 1)):
        output = _Output(heads[part], squares[part], flags[part])
        _launch(states[part].contiguous(), on_device[part], output)
    found = torch.stack([heads.double(), squares.sqrt(), flags.double()]).numpy(force=True)
    return Trees(found[0].astype("int32"), found[1], found[2].any(1))


def _padded(width: int) -> int:
    return math.ceil(width / kernels.DEPTH.value) * kernels.DEPTH.value


def _launch(states: torch.Tensor, lengths: torch.Tensor, out: _Output) -> None:
    count, n, width = states.shape
    padded = _padded(width)
    total = count * n
    by_rows = (math.ceil(total / kernels.ROWS.value),)
    rounded = states.new_empty((count, n, padded), dtype=torch.float16)
    norms = states.new_empty((count, n), dtype=torch.float32)
    steps = torch.empty_like(norms)
    hashes = torch.empty_like(norms, dtype=torch.int64)
    given = (states, lengths, centres(states, lengths), hash_factors(width, states))
    prepared = (rounded, norms, steps)
    kernels.prepare[by_rows](*given, *prepared, hashes, out.flags, n, width, padded, total)

    last_use = torch.empty_like(norms, dtype=torch.int32)
    kernels.link[by_rows](states, lengths, *hashes.sort(stable=True), last_use, n, width, total)

    side = kernels.SIDE.value
    band = kernels.BAND.value
    margin = _FLOAT16_ERROR + (width + _OTHER_TERMS) * _SUM_ERROR
    query_tiles = max(MOST_BOUNDS // (count * side * math.ceil(n / side)), 1)
    results = (out.heads, out.squares, out.flags)
    for queries in slices(n, query_tiles * side):
        span = (queries.start, queries.stop)
        size = queries.stop - queries.start
        key_tiles = math.ceil(queries.stop / side)
        lows = norms.new_empty((count, size, key_tiles))
        masks = last_use.new_empty((*lows.shape, kernels.WORDS.value))
        bounds = (lows, torch.empty_like(lows), masks)
        by_tiles = (count * math.ceil(size / (side * band)) * band * key_tiles,)
        kernels.sift[by_tiles](
            *prepared, last_use, lengths, *bounds, n, padded, *span, margin, **SIFT_OPTIONS
        )
        kernels.decide[(count * size,)](states, lengths, *bounds, *results, n, width, *span)
