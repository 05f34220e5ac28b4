"""The cosines of Cos-Base and Cos-Struct."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from structlens_fast._arrays import as_array, float64_copy, is_tensor, namespace, slices
from structlens_fast._types import Floats, Heads, States
from structlens_fast.layers.tiles import tile_tokens

# A tile of all layers at once has to be shorter than a tile of one.
_STACKED_TILE_DIVISOR = 4


def _unit_rows(rows: States) -> tuple[States, States]:
    """Rows scaled to length 1, and which rows are zero and stay so."""
    xp = namespace(rows)
    unit = float64_copy(rows)
    if rows.dtype == xp.float64:  # whose squares could overflow or underflow
        peak = xp.amax(abs(unit), -1)
        unit /= xp.where(peak == 0, 1, peak)[..., None]
    length = xp.einsum("...k,...k->...", unit, unit) ** 0.5
    is_zero = length == 0
    unit /= xp.where(is_zero, 1, length)[..., None]
    return unit, is_zero


def mean_cosines(layers: Sequence[States]) -> Floats:
    """The mean over rows of the cosine, between every two of the [n, d] `layers` (Eq. 7).

    A zero vector has cosine 1 with another zero vector, and 0 with anything else.
    """
    xp = namespace(layers[0])
    tokens = len(layers[0])

    def summed_over(tile: slice) -> States:
        unit, is_zero = _unit_rows(xp.stack([layer[tile] for layer in layers]))
        flat = unit.reshape(len(layers), -1)
        zeros = float64_copy(is_zero)
        return xp.inner(flat, flat) + xp.inner(zeros, zeros)

    tiles = slices(tokens, tile_tokens(layers[0]) // _STACKED_TILE_DIVISOR)
    return as_array(sum(summed_over(tile) for tile in tiles), "states") / tokens


def _aggregate_weights(heads: Heads) -> Floats:
    """Unrolled, Eq. 8 weighs a node by the product of 1 / (children + 1) from it up to the root."""
    n = len(heads)
    # Node n stands above the root, with weight 1.
    above = np.append(np.where(heads == np.arange(n), n, heads), n)
    weights = 1 / (np.bincount(above, minlength=n + 1) + 1)
    weights[n] = 1
    # Pointer doubling forms the products in log(depth) passes.
    while (above != n).any():
        weights = weights * weights[above]
        above = above[above]
    return weights[:n]


def root_aggregate(states: States, heads: Heads) -> States:
    """The root's vector after averaging up the tree (Eq. 8), as one row."""
    xp = namespace(states)
    weights = _aggregate_weights(heads)[None]
    if is_tensor(states):
        weights = xp.asarray(weights).to(states.device, non_blocking=states.is_cuda)
    parts = []
    for tile in slices(len(states), tile_tokens(states)):
        unit, _ = _unit_rows(states[tile])
        parts.append(xp.matmul(weights[:, tile], unit))
    return xp.stack(parts).sum(0)
