"""Forward trees in torch operations, for a batch on any device. Same heads as the C++ kernel.

1. Rows are centred and rounded to 8 significant bits. Their products are then exact whether the
   matrix product runs in float32, TF32 or bfloat16, so one bound holds under every setting.
2. The keys that this leaves are measured directly, on the device.
3. A device sums in its own order, so tokens whose best keys are within rounding of each other are
   settled on the CPU. Only those rows, and a few numbers per token, are copied back.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch

from structlens_fast._arrays import as_array, slices
from structlens_fast._types import Floats, Integers
from structlens_fast.gpu.batch import Trees, centres, to_device
from structlens_fast.gpu.repeats import last_uses

TILE_ENTRIES = 2**25
_CPU_TILE_ENTRIES = 2**22

# The largest value must lie within this factor of 1. It is then scaled to about 2^20.
_SAFE_RANGE = 2.0**60
_SCALED_EXPONENT = 20
# On the CPU, differences are scaled to lie as far from underflow as in the C++ kernel.
_CPU_SCALE = 2.0**420

# A rounded row's distance from the true one is at most its measured error, with room for that
# measurement's own rounding, plus what centring in float32 costs, plus what may underflow.
_MEASURED_ERROR_SLACK = 1.2
_CENTRING_ERROR = 2**-20
_UNDERFLOW_ERROR = 2**-30
_UNDERFLOW_SQUARED = 2**-80
# Per term, the relative error of a float32 sum, even one that truncates.
_SUM_ERROR = 2**-21
_BOUND_SLACK = 1.001

# With more near-ties than these, settling them would copy more than all the states.
_TIES_PER_TOKEN = 4
_SPARE_TIES = 1000


class _Rounded(NamedTuple):
    """By item and token: approximate rows, their squared lengths, and two bounds on errors."""

    rows: torch.Tensor
    norms: torch.Tensor
    rounding_errors: torch.Tensor  # the distance to the true row
    summing_errors: torch.Tensor  # the row's share of the error of a squared distance


class _Pairs(NamedTuple):
    """Rows, counted through all items, earlier ones that may be nearest, and squared distances."""

    queries: Integers
    keys: Integers
    squared: Floats


class _Items(NamedTuple):
    """States [items, n, d] with zeros as padding, and each item's length and scale."""

    states: torch.Tensor
    lengths: torch.Tensor
    scales: torch.Tensor


def plain_trees(states: torch.Tensor, lengths: Integers) -> Trees:
    """Build the trees of `states` [items, n, d].

    Items are left unsettled if they are not finite, are near the ends of their type's range, or
    tie too often.
    """
    count, n, width = states.shape
    trees = Trees(np.zeros((count, n), np.int32), np.zeros((count, n)), np.zeros(count, bool))
    for part in slices(count, _rows_per_tile(n * max(n, width))):
        share = Trees(trees.heads[part], trees.distances[part], trees.unsettled[part])
        _fill(share, states[part], lengths[part])
    return trees


def _fill(trees: Trees, states: torch.Tensor, lengths: Integers) -> None:
    _, n, width = states.shape
    tokens = np.arange(n)
    states = torch.where(to_device(tokens < lengths[:, None], states)[:, :, None], states, 0)
    largest = _on_cpu(torch.maximum(states.amax((1, 2)), -states.amin((1, 2))))
    is_in_range = (largest > 1 / _SAFE_RANGE) & (largest < _SAFE_RANGE)
    trees.unsettled[:] = ~is_in_range & (lengths > 0)
    _, exponents = np.frexp(np.where(is_in_range, largest, 1))
    scales = np.ldexp(np.float32(1), _SCALED_EXPONENT - exponents)
    lengths = np.where(is_in_range, lengths, 0)
    close = _closest_pairs(_Items(states, to_device(lengths, states), to_device(scales, states)))
    if close is None:
        trees.unsettled[:] = True
        return
    unscaled = close.squared / scales[close.queries // n].astype(np.float64) ** 2
    nearest = _settle_ties(states.reshape(-1, width), close._replace(squared=unscaled))
    np.maximum.at(trees.heads.reshape(-1), nearest.queries, nearest.keys % n)
    trees.distances.reshape(-1)[nearest.queries] = np.sqrt(nearest.squared)


def _rows_per_tile(row_entries: int) -> int:
    return max(1, TILE_ENTRIES // row_entries)


def _round(items: _Items) -> _Rounded:
    count, n, width = items.states.shape
    centre = centres(items.states, items.lengths)[:, None]
    rounded = items.states.new_empty((count, n, width), dtype=torch.float32)
    norms = rounded.new_empty((count, n))
    measured = rounded.new_empty((count, n))
    for tile in slices(n, _rows_per_tile(count * width)):
        exact = ((items.states[:, tile] - centre) * items.scales[:, None, None]).float()
        rounded[:, tile] = exact.bfloat16()
        norms[:, tile] = rounded[:, tile].square().sum(2)
        measured[:, tile] = (exact - rounded[:, tile]).square().sum(2).sqrt()
    errors = measured * _MEASURED_ERROR_SLACK + norms.sqrt() * _CENTRING_ERROR + _UNDERFLOW_ERROR
    terms = width + 16  # those of the dot product, and a few operations around it
    return _Rounded(rounded, norms, errors, norms * (terms * _SUM_ERROR))


def _live_keys(lengths: torch.Tensor, last_use: torch.Tensor, tile: slice) -> torch.Tensor:
    """Mask the keys that may be a query's head, as [items, queries in the tile, keys]."""
    keys = torch.arange(tile.stop, device=lengths.device)
    queries = keys[tile, None]
    until = torch.minimum(last_use[:, : tile.stop], lengths[:, None] - 1)
    return (keys < queries) & (queries <= until[:, None])


def _possible_keys(rounded: _Rounded, live: torch.Tensor, tile: slice) -> torch.Tensor:
    """Keep the `live` keys that the approximate distances cannot rule out."""
    earlier = slice(0, tile.stop)
    rows, norms, errors, summing = rounded
    low_norms = norms - summing
    low = torch.baddbmm(low_norms[:, None, earlier], rows[:, tile], rows[:, earlier].mT, alpha=-2)
    low.add_(low_norms[:, tile, None]).clamp_(min=0).masked_fill_(~live, math.inf)

    # The key with the least lower bound gives an upper bound on the distance to the nearest.
    least, likeliest = low.min(2)
    high = least + 2 * (summing[:, tile] + summing.gather(1, likeliest))
    reach = (high.sqrt() + errors.gather(1, likeliest) + 2 * errors[:, tile]) * _BOUND_SLACK
    return live & (low.sqrt_().sub_(errors[:, None, earlier]) <= reach[:, :, None])


def _squared_distances(items: _Items, queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    _, n, width = items.states.shape
    rows = items.states.reshape(-1, width)
    wide = torch.float32 if rows.device.type == "mps" else torch.float64
    temporaries = 4
    squared = rows.new_empty(len(queries), dtype=wide)
    for part in slices(len(queries), _rows_per_tile(temporaries * width)):
        differences = rows[queries[part]].to(wide) - rows[keys[part]].to(wide)
        squared[part] = (differences * items.scales[queries[part] // n, None]).square().sum(1)
    return squared


def _closest_pairs(items: _Items) -> _Pairs | None:
    """Find each row's candidates for the nearest earlier row. Return None for too many ties."""
    count, n, width = items.states.shape
    last_use = last_uses(items.states, _rows_per_tile(count * width))
    rounded = _round(items)
    found = []
    allowance = (1 + _TIES_PER_TOKEN) * count * n + _SPARE_TIES
    for tile in slices(n, _rows_per_tile(count * n)):
        live = _live_keys(items.lengths, last_use, tile)
        item, in_tile, key = _possible_keys(rounded, live, tile).nonzero().T
        queries = item * n + tile.start + in_tile
        keys = item * n + key
        squared = _squared_distances(items, queries, keys)
        best = squared.new_full((count * n,), math.inf).scatter_reduce(0, queries, squared, "amin")
        # Two sums of the same terms in different orders differ by less than this.
        tolerance = 4 * (width + 8) * torch.finfo(squared.dtype).eps
        close = (squared <= best[queries] * (1 + tolerance) + _UNDERFLOW_SQUARED).nonzero()[:, 0]
        allowance -= len(close)
        if allowance < 0:
            return None
        pairs = torch.stack([queries[close], keys[close]]).numpy(force=True)
        found.append(_Pairs(pairs[0], pairs[1], _on_cpu(squared[close])))
    return _Pairs(*(np.concatenate(column) for column in zip(*found, strict=True)))


def _on_cpu(values: torch.Tensor) -> Floats:
    return as_array(values, "states").astype(np.float64)


def _settle_ties(rows: torch.Tensor, pairs: _Pairs) -> _Pairs:
    """Keep only the pairs that are nearest by NumPy's float64 sums."""
    queries, keys, squared = pairs
    tied = np.flatnonzero(np.bincount(queries)[queries] > 1)
    deciding = squared.copy()
    for run in slices(len(tied), max(1, _CPU_TILE_ENTRIES // rows.shape[1])):
        part = tied[run]
        query_rows = _on_cpu(rows[torch.as_tensor(queries[part], device=rows.device)])
        key_rows = _on_cpu(rows[torch.as_tensor(keys[part], device=rows.device)])
        deciding[part] = (((query_rows - key_rows) * _CPU_SCALE) ** 2).sum(axis=1)
        squared[part] = deciding[part] / _CPU_SCALE**2
    best = np.full(len(rows), np.inf)
    np.minimum.at(best, queries, deciding)
    is_nearest = deciding == best[queries]
    return _Pairs(queries[is_nearest], keys[is_nearest], squared[is_nearest])
