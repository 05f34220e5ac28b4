"""Forward trees in torch operations, for states on an accelerator. Same heads as the C++ kernel.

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
from structlens_fast._types import Floats, Heads, Integers
from structlens_fast.gpu.repeats import first_copies, latest_copy_before

TILE_ENTRIES = 2**25
_CPU_TILE_ENTRIES = 2**22

# The largest value must lie within this factor of 1. It is then scaled to about 2^20.
_SAFE_RANGE = 2.0**60
_SCALED_EXPONENT = 20
# On the CPU, differences are scaled to lie as far from underflow as in the C++ kernel.
_CPU_SCALE = 2.0**420
_CENTRE_SAMPLE = 64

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
    """Approximate rows, their squared lengths, and bounds on two kinds of error."""

    rows: torch.Tensor
    norms: torch.Tensor
    rounding_errors: torch.Tensor  # the distance to the true row
    summing_errors: torch.Tensor  # the row's share of the error of a squared distance


class _Pairs(NamedTuple):
    """Rows, earlier rows that may be their nearest, and the squared distances between them."""

    queries: Integers
    keys: Integers
    squared: Floats


def device_tree(states: torch.Tensor) -> tuple[Heads, Floats] | None:
    """The heads and distances of `states` [n, d].

    None means that the CPU kernel should take over: the states are not finite, are near the ends
    of their type's range, or tie too often.
    """
    n, width = states.shape
    largest = max(float(states.max()), -float(states.min()))
    if not 1 / _SAFE_RANGE < largest < _SAFE_RANGE:
        return None
    first = first_copies(states, _rows_per_tile(width))
    if first is None:
        return None
    distinct = np.flatnonzero(first == np.arange(n))
    repeats = np.flatnonzero(first != np.arange(n))
    rows = states[torch.as_tensor(distinct, device=states.device)] if repeats.size else states

    _, exponent = math.frexp(largest)
    with torch.autocast(states.device.type, enabled=False):
        close = _closest_pairs(rows, scale=2.0 ** (_SCALED_EXPONENT - exponent))
    if close is None:
        return None
    nearest = _settle_ties(rows, close)

    # A repeat's head is its previous copy, and a key stands for its latest copy so far.
    tokens = np.concatenate([distinct[nearest.queries], repeats])
    originals = np.concatenate([distinct[nearest.keys], first[repeats]])
    heads = np.zeros(n, np.int32)
    np.maximum.at(heads, tokens, latest_copy_before(first, originals, tokens))
    distances = np.zeros(n)
    distances[distinct[nearest.queries]] = np.sqrt(nearest.squared)
    return heads, distances


def _rows_per_tile(row_entries: int) -> int:
    return max(1, TILE_ENTRIES // row_entries)


def _round(rows: torch.Tensor, scale: float) -> _Rounded:
    n, width = rows.shape
    wide = torch.promote_types(rows.dtype, torch.float32)
    centre = rows[:: n // _CENTRE_SAMPLE + 1].to(wide).median(0).values
    rounded = rows.new_empty((n, width), dtype=torch.float32)
    norms = rounded.new_empty(n)
    measured = rounded.new_empty(n)
    for tile in slices(n, _rows_per_tile(width)):
        exact = ((rows[tile].to(wide) - centre) * scale).float()
        rounded[tile] = exact.bfloat16()
        norms[tile] = rounded[tile].square().sum(1)
        measured[tile] = (exact - rounded[tile]).square().sum(1).sqrt()
    errors = measured * _MEASURED_ERROR_SLACK + norms.sqrt() * _CENTRING_ERROR + _UNDERFLOW_ERROR
    terms = width + 16  # those of the dot product, and a few operations around it
    return _Rounded(rounded, norms, errors, norms * (terms * _SUM_ERROR))


def _possible_keys(rounded: _Rounded, tile: slice) -> tuple[torch.Tensor, torch.Tensor]:
    """The (query within the tile, earlier key) pairs that the approximations cannot rule out."""
    earlier = slice(0, tile.stop)
    errors = rounded.rounding_errors
    low_norms = rounded.norms - rounded.summing_errors
    low = torch.addmm(low_norms[earlier], rounded.rows[tile], rounded.rows[earlier].T, alpha=-2)
    low.add_(low_norms[tile, None]).clamp_(min=0)
    positions = torch.arange(tile.stop, device=low.device)
    low.masked_fill_(positions >= positions[tile, None], math.inf)

    # The key with the least lower bound gives an upper bound on the distance to the nearest.
    least, likeliest = low.min(1)
    high = least + 2 * (rounded.summing_errors[tile] + rounded.summing_errors[likeliest])
    reach = (high.sqrt() + errors[likeliest] + 2 * errors[tile]) * _BOUND_SLACK
    queries, keys = (low.sqrt_().sub_(errors[earlier]) <= reach[:, None]).nonzero().T
    return queries, keys


def _squared_distances(
    rows: torch.Tensor, queries: torch.Tensor, keys: torch.Tensor, scale: float
) -> torch.Tensor:
    wide = torch.float32 if rows.device.type == "mps" else torch.float64
    temporaries = 4
    parts = []
    for part in slices(len(queries), _rows_per_tile(temporaries * rows.shape[1])):
        differences = rows[queries[part]].to(wide) - rows[keys[part]].to(wide)
        parts.append((differences * scale).square().sum(1))
    return torch.cat(parts)


def _closest_pairs(rows: torch.Tensor, scale: float) -> _Pairs | None:
    """Each row's nearest earlier rows, as far as the device can tell; None for too many ties."""
    n, width = rows.shape
    rounded = _round(rows, scale)
    found = [_Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    ties = 0
    step = _rows_per_tile(n)
    for start in range(1, n, step):
        count = min(step, n - start)
        in_tile, keys = _possible_keys(rounded, slice(start, start + count))
        queries = in_tile + start
        squared = _squared_distances(rows, queries, keys, scale)
        best = squared.new_full((count,), math.inf).scatter_reduce(0, in_tile, squared, "amin")
        # Two sums of the same terms in different orders differ by less than this.
        tolerance = 4 * (width + 8) * torch.finfo(squared.dtype).eps
        is_close = squared <= best[in_tile] * (1 + tolerance) + _UNDERFLOW_SQUARED
        ties += int(is_close.sum()) - count
        if ties > _TIES_PER_TOKEN * n + _SPARE_TIES:
            return None
        found.append(
            _Pairs(
                queries[is_close].numpy(force=True),
                keys[is_close].numpy(force=True),
                _on_cpu(squared[is_close]) / scale**2,
            )
        )
    return _Pairs(*(np.concatenate(column) for column in zip(*found, strict=True)))


def _on_cpu(values: torch.Tensor) -> Floats:
    return as_array(values, "states").astype(np.float64)


def _settle_ties(rows: torch.Tensor, pairs: _Pairs) -> _Pairs:
    """Keeps only the pairs that are nearest by the sums that decide, which are NumPy's."""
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
