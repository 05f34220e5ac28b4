"""Forward maximum spanning trees over token states."""

from __future__ import annotations

import math
import sys
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from structlens_fast import _core
from structlens_fast.trees.inputs import (
    ArrayLike,
    Floats,
    Heads,
    as_array,
    as_lengths,
    is_tensor,
    position,
    thread_count,
)

MAX_TOKENS = 2**22
MAX_WIDTH = 2**20


@overload
def forward_trees(
    states: ArrayLike,
    *,
    lengths: ArrayLike = None,
    return_distances: Literal[False] = False,
    threads: int | None = None,
) -> Heads: ...
@overload
def forward_trees(
    states: ArrayLike,
    *,
    lengths: ArrayLike = None,
    return_distances: Literal[True],
    threads: int | None = None,
) -> tuple[Heads, Floats]: ...
def forward_trees(
    states: ArrayLike,
    *,
    lengths: ArrayLike = None,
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
    """
    if not is_tensor(states):
        states = as_array(states, "states")
    batch, n, d = state_shape(states)
    counts = as_lengths(lengths, batch, n)
    flat = states.reshape(math.prod(batch), n, d)
    try:
        build = _on_device if on_accelerator(flat) else _on_cpu
        heads, distances = build(flat, counts, return_distances, thread_count(threads))
    except FloatingPointError as error:
        layer, token = error.args
        raise non_finite(position(layer, batch) if batch else None, token) from None
    heads = heads.reshape(*batch, n)
    return (heads, distances.reshape(*batch, n)) if return_distances else heads


def on_accelerator(states: Any) -> bool:
    floats = is_tensor(states) and states.is_floating_point() and states.element_size() > 1
    return floats and states.device.type != "cpu"


def _on_cpu(states: Any, counts: Any, with_distances: bool, threads: int) -> tuple[Heads, Floats]:
    return _core.forward_trees(kernel_states(states), counts, with_distances, threads)


def _on_device(states: Any, counts: Any, _: bool, threads: int) -> tuple[Heads, Floats]:
    from structlens_fast.trees.on_device import device_tree

    heads, distances = np.full(states.shape[:2], -1, np.int32), np.zeros(states.shape[:2])
    for layer in np.flatnonzero(counts).tolist():
        rows = states[layer, : counts[layer]]
        try:
            found = device_tree(rows) or _on_cpu(rows[None], counts[layer:], True, threads)
        except FloatingPointError as error:
            raise FloatingPointError(layer, error.args[1]) from None
        heads[layer, : len(rows)], distances[layer, : len(rows)] = found
    return heads, distances


def non_finite(layer: int | str | None, token: int) -> ValueError:
    where = f"token {token}" if layer is None else f"layer {layer}, token {token}"
    return ValueError(f"states hold a NaN or infinite value at {where}")


def state_shape(states: Any) -> tuple[tuple[int, ...], int, int]:
    """The leading axes, tokens and width of states that are within the limits."""
    if states.ndim < 2:
        raise ValueError(f"states must have shape [..., tokens, width], not {list(states.shape)}")
    *batch, n, d = states.shape
    if not 1 <= n <= MAX_TOKENS:
        raise ValueError(f"states must have 1 to {MAX_TOKENS:,} tokens, not {n:,}")
    if not 1 <= d <= MAX_WIDTH:
        raise ValueError(f"states must have a width of 1 to {MAX_WIDTH:,}, not {d:,}")
    return tuple(batch), n, d


def kernel_states(states: Any) -> NDArray[Any]:
    """Aligned floats with a contiguous last axis. bfloat16 becomes its bits, in uint16."""
    if is_tensor(states) and str(states.dtype) == "torch.bfloat16":
        array = states.detach().cpu().view(sys.modules["torch"].int16).numpy().view(np.uint16)
    else:
        array = as_array(states, "states")
        native = array.dtype.kind == "f" and array.itemsize <= 8
        array = array.astype(f"f{array.itemsize}" if native else "f8", copy=False)
    if array.strides[-1] != array.itemsize or not array.flags.aligned:
        return array.copy(order="C")
    return array
