"""The metrics on hidden states: linear CKA (Eq. 6), Cos-Base (Eq. 7) and Cos-Struct (Eq. 8)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from structlens_fast._arrays import as_array, cast_to, float64_copy, is_tensor, namespace, slices
from structlens_fast._types import Floats, Heads, States

_TOKENS_IN_CPU_CACHE = 256
_TOKENS_TO_FILL_A_GPU = 2048
# A tile of all layers at once has to be shorter than a tile of one.
_STACKED_TILE_DIVISOR = 4
MIN_TOKENS = 4
# Relative to a layer's total variance, a Gram matrix this small is rounding error.
_NEGLIGIBLE = 1e-13
_CENTRE_SAMPLE = 15

# Products in float32 take half the time. An entry's error is about 2^-24 of the product of its two
# rows' lengths, and errors average out over the entries. That keeps CKA within 1e-6 if the entries
# are many, and not far smaller than those products.
_FEWEST_TOKENS_FOR_FLOAT32 = 512
_MOST_CANCELLATION = 128
# TF32, bfloat16 and autocast all round this to 1.
_FINER_THAN_TF32 = 1 + 2**-16
_TRIAL_SIZE = 128


def tile_tokens(states: States) -> int:
    if is_tensor(states) and states.device.type != "cpu":
        return _TOKENS_TO_FILL_A_GPU
    return _TOKENS_IN_CPU_CACHE


def _unit_rows(rows: States) -> tuple[States, States]:
    """Scale the rows to length 1. Return them, and a mask of the rows that are zero."""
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
    """Return the mean cosine over the rows, between every two [n, d] `layers` (Eq. 7).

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
    """Weigh each node by the product of 1 / (children + 1) up to the root, as Eq. 8 does."""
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
    """Average the states up the tree (Eq. 8), and return the root's vector as one row."""
    xp = namespace(states)
    weights = _aggregate_weights(heads)[None]
    if is_tensor(states):
        weights = xp.asarray(weights).to(states.device, non_blocking=states.is_cuda)
    parts = []
    for tile in slices(len(states), tile_tokens(states)):
        unit, _ = _unit_rows(states[tile])
        parts.append(xp.matmul(weights[:, tile], unit))
    return xp.stack(parts).sum(0)


def _median_row(states: States) -> States:
    """Return a median row. It ignores one huge token, and centres a constant layer exactly."""
    sample = states[:: len(states) // _CENTRE_SAMPLE + 1]
    in_order = sample.sort(0).values if is_tensor(sample) else np.sort(sample, 0)
    return in_order[len(sample) // 2]


class _CentredLayer:
    """A layer that gives tiles of its U-centred Gram matrix, without ever holding all of it."""

    def __init__(self, states: States, tiles: list[slice], dtype: str) -> None:
        xp = namespace(states)
        n = len(states)
        self._states = states
        self._dtype = dtype
        is_narrow = states.dtype in (xp.float32, xp.float16, getattr(xp, "bfloat16", xp.float16))
        self._centring_dtype = dtype if is_narrow else "float64"
        ends = cast_to(xp.stack([states.min(), states.max()]), self._centring_dtype)
        peak = xp.abs(ends).max()
        peak = xp.where(peak == 0, 1, peak)
        mantissa, _ = xp.frexp(peak)
        self._scale = peak / (2 * mantissa)  # a power of two, so dividing by it rounds nothing
        self._centre = cast_to(_median_row(states), self._centring_dtype) / self._scale

        total = sum(self.rows(tile).sum(0, dtype=xp.float64) for tile in tiles)
        squares = []
        row_sums = []
        for tile in tiles:
            rows = cast_to(self.rows(tile), "float64")
            squares.append(xp.einsum("ik,ik->i", rows, rows))
            row_sums.append(rows @ total - squares[-1])
        #: The rows' squared lengths.
        self.squares = xp.concatenate(squares)
        off_diagonal = xp.concatenate(row_sums)
        terms = off_diagonal / (n - 2) - off_diagonal.sum() / (2 * (n - 1) * (n - 2))
        self._u_centring = cast_to(terms, dtype)

    def rows(self, tile: slice) -> States:
        rows = cast_to(self._states[tile], self._centring_dtype) / self._scale
        rows -= self._centre
        return cast_to(rows, self._dtype)

    def gram(self, rows: States, down: slice, across: slice) -> States:
        """Return one tile of the Gram matrix, flattened. `rows` are the rows of `down`."""
        on_diagonal = down == across
        columns = rows if on_diagonal else self.rows(across)
        gram = namespace(rows).matmul(rows, columns.T)
        gram -= self._u_centring[down, None]
        gram -= self._u_centring[None, across]
        flat = gram.reshape(-1)
        if on_diagonal:
            flat[:: len(rows) + 1] = 0
        return flat


def _hsic(layers: Sequence[States], dtype: str) -> tuple[Floats, Floats]:
    """Return the inner products of the U-centred Gram matrices, and the squared row lengths."""
    xp = namespace(layers[0])
    tiles = slices(len(layers[0]), tile_tokens(layers[0]))
    centred = [_CentredLayer(layer, tiles, dtype) for layer in layers]
    room = xp.empty((len(layers), tiles[0].stop ** 2), dtype=xp.float64, **_beside(layers[0]))
    total = 0
    for index, down in enumerate(tiles):
        with_rows = [(layer, layer.rows(down)) for layer in centred]
        for across in tiles[: index + 1]:
            grams = room[:, : (down.stop - down.start) * (across.stop - across.start)]
            for number, (layer, rows) in enumerate(with_rows):
                grams[number] = layer.gram(rows, down, across)
            copies = 1 if across == down else 2  # the tile's mirror image counts too
            total = total + copies * (grams @ grams.T)
    squares = xp.stack([layer.squares for layer in centred])
    return as_array(total, "states"), as_array(squares, "states")


def _beside(states: States) -> dict[str, object]:
    return {"device": states.device} if is_tensor(states) else {}


def _multiplies_in_float32(states: States) -> bool:
    """Check that float32 products have full precision, since torch can be told to use less."""
    xp = namespace(states)
    identity = xp.eye(_TRIAL_SIZE, dtype=xp.float32, **_beside(states))
    return float((identity * _FINER_THAN_TF32 @ identity)[0, 0]) == _FINER_THAN_TF32


def _float32_was_enough(hsic: Floats, squares: Floats) -> bool:
    # The sum over i != j of squares[i] * squares[j], without subtracting.
    products = 2 * (squares[:, 1:] * squares.cumsum(1)[:, :-1]).sum(1)
    return bool((products <= _MOST_CANCELLATION**2 * hsic.diagonal()).all())


def linear_cka(layers: Sequence[States]) -> Floats:
    """Compute CKA between every two of the [n, d] `layers`, for n of at least 4.

    The unbiased HSIC is the inner product of U-centred Gram matrices, which is summed here tile by
    tile. Layers without variance score 1 with each other and 0 with the rest.
    """
    is_long = len(layers[0]) >= _FEWEST_TOKENS_FOR_FLOAT32
    dtype = "float32" if is_long and _multiplies_in_float32(layers[0]) else "float64"
    hsic, squares = _hsic(layers, dtype)
    if dtype == "float32" and not _float32_was_enough(hsic, squares):
        hsic, squares = _hsic(layers, "float64")

    size = np.sqrt(hsic.diagonal())
    is_constant = size <= _NEGLIGIBLE * squares.sum(1)
    size[is_constant] = np.inf
    cka = hsic / np.outer(size, size)
    cka[np.ix_(is_constant, is_constant)] = 1
    return cka
