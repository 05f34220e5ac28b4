"""CKA and the cosines of a batch's states [layers, batch, n, d], on their device.

Nothing here waits for the device, and the number of operations follows only the tiles that keep
the working memory within a limit. `dtype` is the type in which states are multiplied. A result that
this type cannot give to within 1e-5 is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from structlens_fast import _core
from structlens_fast._arrays import even_slices
from structlens_fast._types import Array, Floats
from structlens_fast.gpu.batch import centres, to_device

#: The entries of the largest tensor that a tile needs.
MOST_ENTRIES = 2**26

# Sums of squares in float32 are trusted only well inside its range.
_LEAST_SQUARE = 1e-20
# A product's error is a share of its two rows' lengths, and CKA's error is larger by as much as
# those exceed the centred products. The errors average out over the tokens, up to a limit.
_CANCELLATION_PER_ROOT_OF_TOKENS = 6
_MOST_CANCELLATION = 256
_MOST_CANCELLATION_IN_FLOAT64 = 1e4
# TF32 and bfloat16 round this to 1.
_FINER_THAN_TF32 = 1 + 2**-16
_TRIAL_SIZE = 128


def dtypes_to_try(states: torch.Tensor) -> Iterator[torch.dtype]:
    """Yield the types in which to multiply `states`, from the fastest to the most precise."""
    if states.element_size() == 2 and _has_wide_sums(states):
        yield states.dtype
    yield torch.float32
    yield torch.float64


def _has_wide_sums(states: torch.Tensor) -> bool:
    """Tell whether torch can multiply 16-bit floats into float32 here, as it can on CUDA."""
    trial = states.new_zeros((1, 1, 1))
    try:
        torch.bmm(trial, trial, out_dtype=torch.float32)
    except (TypeError, RuntimeError):
        return False
    return True


def _products(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Return the dot products [x, y, i, j] of the rows of `a` [x, y, i, d] and `b`, in float64."""
    left = a.flatten(0, 1)
    right = b.flatten(0, 1).mT
    with torch.autocast(a.device.type, enabled=False):
        if a.element_size() == 2:  # whose products are exact in float32
            products = torch.bmm(left, right, out_dtype=torch.float32)
        else:
            products = torch.bmm(left, right)
    return products.double().unflatten(0, a.shape[:2])


def _if_trusted(result: torch.Tensor, is_trusted: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.float32:  # torch can be told to multiply these with less precision
        identity = torch.eye(_TRIAL_SIZE, dtype=dtype, device=result.device)[None, None]
        trial = _products(identity * _FINER_THAN_TF32, identity)
        is_trusted = is_trusted & (trial[0, 0, 0, 0] == _FINER_THAN_TF32)
    return result.where(is_trusted, torch.nan)


def _token_tiles(states: torch.Tensor, entries_per_row: int) -> list[slice]:
    layers, batch, tokens, _ = states.shape
    return even_slices(tokens, max(MOST_ENTRIES // (layers * batch * entries_per_row), 1))


def mean_cosines(states: torch.Tensor, mask: Array, dtype: torch.dtype) -> torch.Tensor:
    """Return the mean cosines [batch, layers, layers] over the tokens of `mask` [batch, n]."""
    layers, _, _, width = states.shape
    covered = to_device(mask, states)
    sums = []
    for tile in _token_tiles(states, layers if dtype == states.dtype else max(layers, width)):
        by_token = states[:, :, tile].to(dtype).permute(1, 2, 0, 3)
        dots = _products(by_token, by_token)
        squares = dots.diagonal(dim1=2, dim2=3)
        inverse_lengths = squares.rsqrt()
        cosines = dots * inverse_lengths[..., :, None] * inverse_lengths[..., None, :]
        if dtype == torch.float64:  # in which only a zero vector has no length
            is_zero = (squares == 0).double()
            cosines = cosines.nan_to_num(0) + is_zero[..., :, None] * is_zero[..., None, :]
        else:
            cosines = cosines.where(squares[..., None] > _LEAST_SQUARE, torch.nan)
        sums.append(cosines.where(covered[:, tile, None, None], 0).sum(1))
    means = torch.stack(sums).sum(0) / covered.sum(1)[:, None, None]
    return _if_trusted(means, means.isfinite(), dtype)


def sum_directions(states: torch.Tensor, weights: Floats) -> torch.Tensor:
    """Sum the states, each scaled to the length of its entry in `weights` [batch, layers, n]."""
    lengths = to_device(weights, states).transpose(0, 1)
    sums = []
    for tile in _token_tiles(states, states.shape[-1]):
        rows = states[:, :, tile].double().nan_to_num_(0, 0, 0)  # padding may hold anything
        factors = (lengths[:, :, tile] / torch.linalg.vector_norm(rows, dim=-1)).nan_to_num_(0, 0)
        sums.append(factors[:, :, None] @ rows)
    return torch.cat(sums, 2).sum(2).transpose(0, 1)


class _GramSums:
    """Sums over the Gram matrices of a batch's layers, without their diagonals."""

    def __init__(self, states: torch.Tensor, covered: torch.Tensor, dtype: torch.dtype) -> None:
        layers, batch, tokens, width = states.shape
        self._states = states
        self._covered = covered
        self._centre = None
        side = max(math.isqrt(MOST_ENTRIES // (layers * batch)), 1)
        if dtype.itemsize > 2:  # 16-bit states are multiplied as they are
            lengths = tokens - covered.flip(1).int().argmax(1)
            medians = centres(states.flatten(0, 1), lengths.repeat(layers))
            self._centre = medians.to(dtype).reshape(layers, batch, 1, width)
            side = max(side, width)
        #: The inner products of the matrices, their rows' sums, and the diagonals.
        self.inner = states.new_zeros((batch, layers, layers), dtype=torch.float64)
        self.row_sums = self.inner.new_zeros((layers, batch, tokens))
        self.squares = torch.zeros_like(self.row_sums)
        tiles = _token_tiles(states, side)
        for index, down in enumerate(tiles):
            rows = self._rows(down)
            self._add(_products(rows, rows), down, down)
            for across in tiles[:index]:
                self._add(_products(rows, self._rows(across)), down, across)

    def _rows(self, tile: slice) -> torch.Tensor:
        rows = self._states[:, :, tile]
        return rows if self._centre is None else rows - self._centre

    def _add(self, gram: torch.Tensor, down: slice, across: slice) -> None:
        gram.masked_fill_(~(self._covered[:, down, None] & self._covered[:, None, across]), 0)
        if down == across:
            self.squares[:, :, down] = gram.diagonal(dim1=2, dim2=3)
            gram.diagonal(dim1=2, dim2=3).zero_()
        else:  # the tile's mirror image counts too
            self.row_sums[:, :, across].add_(gram.sum(2))
        self.row_sums[:, :, down].add_(gram.sum(3))
        by_row = gram.permute(1, 2, 0, 3)  # many short products, which fill the device
        self.inner.add_(_products(by_row, by_row).sum(1), alpha=1 if down == across else 2)


def linear_cka(states: torch.Tensor, mask: Array, dtype: torch.dtype) -> torch.Tensor:
    """Return CKA [batch, layers, layers] over the tokens of `mask`. It is 0 where they are few."""
    covered = to_device(mask, states)
    sums = _GramSums(states, covered, dtype)
    n = covered.sum(1, dtype=torch.float64)[:, None, None]
    row_sums = sums.row_sums.transpose(0, 1)
    totals = row_sums.sum(2, keepdim=True)
    hsic = sums.inner + (totals * totals.mT / (n - 1) - 2 * row_sums @ row_sums.mT) / (n - 2)
    own = hsic.diagonal(dim1=1, dim2=2)[..., None]

    squares = sums.squares.transpose(0, 1)
    # The sum over i != j of squares[i] * squares[j], without subtracting.
    square_products = 2 * (squares[..., 1:] * squares.cumsum(2)[..., :-1]).sum(2, keepdim=True)
    most = (_CANCELLATION_PER_ROOT_OF_TOKENS * n.sqrt()).clamp(max=_MOST_CANCELLATION)
    if dtype == torch.float64:
        most = torch.full_like(most, _MOST_CANCELLATION_IN_FLOAT64)
    is_trusted = (square_products <= most**2 * own) & (own > _LEAST_SQUARE**2) & own.isfinite()
    cka = _if_trusted(hsic / (own * own.mT).sqrt(), is_trusted, dtype)
    return cka.where(n >= _core.FEWEST_CKA_TOKENS, 0)
