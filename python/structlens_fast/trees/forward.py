"""Forward maximum spanning trees over token states."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, TypeGuard, overload

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._arrays import as_array, as_lengths, as_states, is_tensor, namespace, position
from structlens_fast._checks import thread_count
from structlens_fast._types import Array, Floats, Heads, Integers, States
from structlens_fast.trees.heads import PADDING

if TYPE_CHECKING:
    import torch

MAX_TOKENS = 2**22
MAX_WIDTH = 2**20


@overload
def forward_trees(
    states: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    return_distances: Literal[False] = False,
    threads: int | None = None,
) -> Heads: ...
@overload
def forward_trees(
    states: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    return_distances: Literal[True],
    threads: int | None = None,
) -> tuple[Heads, Floats]: ...
def forward_trees(
    states: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    return_distances: bool = False,
    threads: int | None = None,
) -> Heads | tuple[Heads, Floats]:
    """Give each token its nearest earlier token as its head. Token 0 is the root.

    The heads are exactly those of squared differences summed in float64, on every instruction
    set, thread count and device. Ties go to the latest earlier token.

    Parameters
    ----------
    states : array, shape [..., n, d]
        float16, bfloat16, float32 or float64. Other real types are read as float64.
        A tensor on an accelerator is processed there.
    lengths : int array, optional
        Tokens in each item, broadcast over the leading axes. The rest is padding, and not read.
    return_distances : bool
        Also return each token's Euclidean distance to its head.
    threads : int, optional
        By default, the CPUs that the process may use.

    Returns
    -------
    heads : int32 array, shape [..., n]
        -1 for padding.
    distances : float64 array, shape [..., n]
        Only with `return_distances`. 0 for the root and for padding.

    Raises
    ------
    ValueError
        For NaN or infinite states, naming the layer and the token.

    Examples
    --------
    >>> sl.forward_trees([[0.0], [10.0], [1.0], [9.0]]).tolist()
    [0, 0, 0, 1]
    """
    states = as_states(states)
    check_state_shape(states)
    batch = tuple(states.shape[:-2])
    tokens, width = states.shape[-2:]
    counts = as_lengths(lengths, batch, tokens)
    threads = thread_count(threads)
    flat = states.reshape(math.prod(batch), tokens, width)
    try:
        if on_accelerator(flat):
            heads, distances = _device_trees(flat, counts, threads)
        else:
            rows = kernel_states(flat)
            heads, distances = _core.forward_trees(rows, counts, return_distances, threads)
    except _core.NonFiniteStateError as error:
        raise non_finite(position(error.item, batch) if batch else None, error.token) from None
    if return_distances:
        return heads.reshape(*batch, tokens), distances.reshape(*batch, tokens)
    return heads.reshape(*batch, tokens)


def on_accelerator(states: States) -> TypeGuard[torch.Tensor]:
    """Tell whether `states` are on an accelerator, in a float type that it can compute with."""
    if not is_tensor(states) or states.device.type == "cpu":
        return False
    return states.is_floating_point() and states.element_size() > 1


def _device_trees(states: torch.Tensor, lengths: Integers, threads: int) -> tuple[Heads, Floats]:
    from structlens_fast.gpu.forward import device_trees

    heads, distances, unsettled = device_trees(states, lengths)
    for item in np.flatnonzero(unsettled).tolist():
        one = slice(item, item + 1)
        rows = kernel_states(states[one])
        try:
            heads[one], distances[one] = _core.forward_trees(rows, lengths[one], True, threads)
        except _core.NonFiniteStateError as error:
            error.item = item
            raise
    heads[np.arange(heads.shape[1]) >= lengths[:, None]] = PADDING
    return heads, distances


def non_finite(layer: int | str | None, token: int) -> ValueError:
    where = f"token {token}" if layer is None else f"layer {layer}, token {token}"
    return ValueError(f"states hold a NaN or infinite value at {where}")


def check_state_shape(states: States) -> None:
    """Refuse states that are not [..., tokens, width], or are past the size limits."""
    if states.ndim < 2:
        raise ValueError(f"states must have shape [..., tokens, width], not {list(states.shape)}")
    tokens, width = states.shape[-2:]
    if not 1 <= tokens <= MAX_TOKENS:
        raise ValueError(f"states must have 1 to {MAX_TOKENS:,} tokens, not {tokens:,}")
    if not 1 <= width <= MAX_WIDTH:
        raise ValueError(f"states must have a width of 1 to {MAX_WIDTH:,}, not {width:,}")


def kernel_states(states: States) -> Array:
    """Return aligned floats with a contiguous last axis. bfloat16 becomes its bits, in uint16."""
    if is_tensor(states) and str(states.dtype) == "torch.bfloat16":
        bits = states.detach().cpu().view(namespace(states).int16)
        array = bits.numpy().view(np.uint16)
    else:
        array = as_array(states, "states")
        is_supported = array.dtype.kind == "f" and array.itemsize <= 8
        # Naming the type by its size also brings it into this machine's byte order.
        array = array.astype(f"f{array.itemsize}" if is_supported else "f8", copy=False)
    if array.strides[-1] != array.itemsize or not array.flags.aligned:
        return array.copy(order="C")
    return array
