"""The metrics that compare state vectors: Cos-Base, Cos-Struct and CKA.

They sum in float64, a tile at a time, and use only operations that NumPy and torch share, so that
states on a GPU stay there.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from structlens_fast.trees.inputs import Floats, Heads, as_array, is_tensor

CKA_MIN_TOKENS = 4


def namespace(array: Any) -> Any:
    return sys.modules["torch"] if is_tensor(array) else np


def float64_copy(array: Any) -> Any:
    xp = namespace(array)
    return array.to(xp.float64, copy=True) if is_tensor(array) else array.astype(np.float64)


def _tile(rows: Any) -> int:
    """Tokens per tile: few enough for a CPU's cache, or enough to fill a GPU."""
    return 2048 if is_tensor(rows) and rows.device.type != "cpu" else 256


def _unit_rows(rows: Any) -> tuple[Any, Any]:
    """Rows scaled to length 1, and which rows are zero and stay so."""
    xp, unit = namespace(rows), float64_copy(rows)
    if rows.dtype == xp.float64:  # whose squares could overflow or underflow
        peak = xp.amax(abs(unit), -1)
        unit /= (peak + (peak == 0))[..., None]
    length = xp.einsum("...k,...k->...", unit, unit) ** 0.5
    unit /= (length + (length == 0))[..., None]
    return unit, length == 0


def mean_cosines(layers: Sequence[Any]) -> Floats:
    """The mean over rows of the cosine, between every two of the [n, d] `layers` (Eq. 7).

    A zero vector has cosine 1 with another zero vector, and 0 with anything else.
    """
    xp, n, step = namespace(layers[0]), len(layers[0]), _tile(layers[0]) // 4
    total = 0
    for start in range(0, n, step):
        unit, zero = _unit_rows(xp.stack([layer[start : start + step] for layer in layers]))
        flat, zero = unit.reshape(len(layers), -1), float64_copy(zero)
        total = total + flat @ flat.T + zero @ zero.T
    return as_array(total, "states") / n


def root_aggregate(states: Any, heads: Heads) -> Any:
    """The root's vector after averaging up the tree (Eq. 8), as one row."""
    # Unrolled, Eq. 8 weighs each unit vector by the product of 1 / (children + 1) from its node
    # up to the root. Pointer doubling forms those products in log(depth) passes.
    n = len(heads)
    above = np.append(np.where(heads == np.arange(n), n, heads), n)
    weight = 1 / (np.bincount(above, minlength=n + 1) + 1)
    weight[n] = 1
    while (above != n).any():
        weight, above = weight * weight[above], above[above]
    xp, step = namespace(states), _tile(states)
    weights = xp.asarray(weight[:n], device=states.device) if is_tensor(states) else weight[:n]
    return sum(
        weights[None, start : start + step] @ _unit_rows(states[start : start + step])[0]
        for start in range(0, n, step)
    )


class _CentredLayer:
    """Yields centred tiles of a layer, and each token's share of the U-centring of its Gram."""

    def __init__(self, states: Any) -> None:
        xp, n, step = namespace(states), len(states), _tile(states)
        self.states = states
        self.scale = max(float(states.max()), -float(states.min())) or 1.0
        # Subtracting a real row first makes a constant layer exactly zero.
        self.first, self.mean = float64_copy(states[0]) / self.scale, 0.0
        tiles = [slice(start, start + step) for start in range(0, n, step)]
        self.mean = sum(self.rows(tile).sum(0) for tile in tiles) / n
        squares = xp.concatenate([(self.rows(tile) ** 2).sum(1) for tile in tiles])
        self.trace = float(squares.sum())
        # Off the diagonal, a row of a centred Gram matrix sums to minus its diagonal entry.
        self.shift = squares / (n - 2) - self.trace / (2 * (n - 1) * (n - 2))

    def rows(self, tile: slice) -> Any:
        rows = float64_copy(self.states[tile])
        rows /= self.scale
        rows -= self.first
        rows -= self.mean
        return rows


def linear_cka(layers: Sequence[Any]) -> Floats:
    """CKA (Eq. 6) between every two of the [n, d] `layers`, for n of at least 4.

    The unbiased HSIC of Song et al. is the inner product of U-centred Gram matrices, which is
    summed here tile by tile. Layers without variance score 1 with each other and 0 with the rest.
    """
    xp, n, step = namespace(layers[0]), len(layers[0]), _tile(layers[0])
    centred = [_CentredLayer(layer) for layer in layers]
    total = 0
    for top in range(0, n, step):
        down = slice(top, top + step)
        left = [layer.rows(down) for layer in centred]
        for start in range(0, top + 1, step):
            across = slice(start, start + step)
            grams = []
            for rows, layer in zip(left, centred, strict=True):
                gram = rows @ (rows if start == top else layer.rows(across)).T
                gram += layer.shift[down, None] + layer.shift[None, across]
                if start == top:
                    gram.reshape(-1)[:: len(gram) + 1] = 0
                grams.append(gram.reshape(-1))
            flat = xp.stack(grams)
            total = total + (flat @ flat.T) * (1 if start == top else 2)
    hsic = as_array(total, "states")
    size = np.sqrt(hsic.diagonal())
    flat_layers = size <= 1e-13 * np.array([layer.trace for layer in centred])
    size[flat_layers] = np.inf
    return hsic / np.outer(size, size) + np.outer(flat_layers, flat_layers)
