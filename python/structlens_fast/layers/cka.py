"""Linear CKA (Eq. 6), with the unbiased HSIC estimator of Song et al."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from structlens_fast._arrays import as_array, float64_copy, namespace, slices
from structlens_fast._types import Floats, States
from structlens_fast.layers.tiles import tile_tokens

MIN_TOKENS = 4
# Relative to a layer's total variance, a Gram matrix this small is rounding error.
_NEGLIGIBLE = 1e-13


class _CentredLayer:
    """A layer that gives tiles of its U-centred Gram matrix, without ever holding all of it."""

    def __init__(self, states: States, tiles: list[slice]) -> None:
        xp = namespace(states)
        n = len(states)
        self._states = states
        self._scale = max(float(states.max()), -float(states.min())) or 1.0
        # Subtracting a real row first makes a constant layer exactly zero.
        self._first = float64_copy(states[0]) / self._scale
        self._mean = xp.stack([self._shifted(tile).sum(0) for tile in tiles]).sum(0) / n
        squares = xp.concatenate([xp.square(self.rows(tile)).sum(1) for tile in tiles])
        self.trace = float(squares.sum())
        # Off the diagonal, a row of a centred Gram matrix sums to minus its diagonal entry. So
        # U-centring adds one term for the row and one for the column.
        self._u_centring = squares / (n - 2) - self.trace / (2 * (n - 1) * (n - 2))

    def _shifted(self, tile: slice) -> States:
        rows = float64_copy(self._states[tile])
        rows /= self._scale
        rows -= self._first
        return rows

    def rows(self, tile: slice) -> States:
        rows = self._shifted(tile)
        rows -= self._mean
        return rows

    def gram(self, rows: States, down: slice, across: slice) -> States:
        """One tile, flattened. `rows` are those of `down`."""
        on_diagonal = down == across
        columns = rows if on_diagonal else self.rows(across)
        gram = namespace(rows).matmul(rows, columns.T)
        gram += self._u_centring[down, None] + self._u_centring[None, across]
        flat = gram.reshape(-1)
        if on_diagonal:
            flat[:: len(rows) + 1] = 0
        return flat


def linear_cka(layers: Sequence[States]) -> Floats:
    """CKA between every two of the [n, d] `layers`, for n of at least 4.

    The unbiased HSIC is the inner product of U-centred Gram matrices, which is summed here tile by
    tile. Layers without variance score 1 with each other and 0 with the rest.
    """
    xp = namespace(layers[0])
    tiles = slices(len(layers[0]), tile_tokens(layers[0]))
    centred = [_CentredLayer(layer, tiles) for layer in layers]
    total = 0
    for index, down in enumerate(tiles):
        with_rows = [(layer, layer.rows(down)) for layer in centred]
        for across in tiles[: index + 1]:
            grams = xp.stack([layer.gram(rows, down, across) for layer, rows in with_rows])
            copies = 1 if across == down else 2  # the tile's mirror image counts too
            total = total + copies * (grams @ grams.T)
    hsic = as_array(total, "states")

    size = np.sqrt(hsic.diagonal())
    is_constant = size <= _NEGLIGIBLE * np.array([layer.trace for layer in centred])
    size[is_constant] = np.inf
    cka = hsic / np.outer(size, size)
    cka[np.ix_(is_constant, is_constant)] = 1
    return cka
