"""The metrics on hidden states: linear CKA (Eq. 6), Cos-Base (Eq. 7) and Cos-Struct (Eq. 8).

Each takes a whole batch. States on an accelerator stay there, and all others go to the kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from structlens_fast import _core
from structlens_fast._arrays import as_array, namespace
from structlens_fast._types import Array, Floats, Heads, States
from structlens_fast.trees import forward
from structlens_fast.trees.forward import kernel_states
from structlens_fast.trees.heads import PADDING

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Layers:
    """Some layers of a batch.

    Attributes
    ----------
    states : array, shape [layers, batch, n, d]
    mask : bool array, shape [batch, n]
        The tokens that count. Their states are finite.
    heads : int32 array, shape [layers, batch, n]
    dtype : torch.dtype, optional
        The type in which the states' device multiplies them. Without it, the CPU does.
    """

    states: States
    mask: Array
    heads: Heads
    threads: int
    dtype: torch.dtype | None = None


#: Gives an array [batch, layers, any], which is NaN where the layers' `dtype` is too coarse.
Measure: TypeAlias = "Callable[[Layers], States]"


def linear_cka(layers: Layers) -> States:
    if layers.dtype is None:
        return _core.linear_cka(kernel_states(layers.states), layers.mask, layers.threads)
    from structlens_fast.gpu import vector_metrics

    return vector_metrics.linear_cka(cast("torch.Tensor", layers.states), layers.mask, layers.dtype)


def mean_cosines(layers: Layers) -> States:
    if layers.dtype is None:
        return _core.mean_cosines(kernel_states(layers.states), layers.mask, layers.threads)
    from structlens_fast.gpu import vector_metrics

    return vector_metrics.mean_cosines(
        cast("torch.Tensor", layers.states), layers.mask, layers.dtype
    )


def root_aggregates(layers: Layers) -> States:
    """Average the states' directions up each tree (Eq. 8), and return the roots' vectors."""
    weights = _aggregate_weights(layers.heads.swapaxes(0, 1))
    if layers.dtype is None:
        return _core.sum_directions(kernel_states(layers.states), weights, layers.threads)
    from structlens_fast.gpu import vector_metrics

    return vector_metrics.sum_directions(cast("torch.Tensor", layers.states), weights)


def _aggregate_weights(heads: Heads) -> Floats:
    """Weigh each node by the product of 1 / (children + 1) up to its root, and padding by 0."""
    nodes = np.arange(heads.size).reshape(heads.shape)
    parents = nodes[..., :1] + heads
    top = heads.size  # one more node, of weight 1, stands above all the roots
    above = np.append(np.where((parents == nodes) | (heads == PADDING), top, parents), top)
    weights = 1 / (np.bincount(above) + 1)
    weights[top] = 1
    # Pointer doubling forms the products in log(depth) passes.
    while (above != top).any():
        weights *= weights[above]
        above = above[above]
    return np.where(heads == PADDING, 0, weights[:top].reshape(heads.shape))


def _dtypes_to_try(states: States) -> list[torch.dtype | None]:
    # MPS has no float64, and the squares of float64 states could overflow.
    if not forward.on_accelerator(states) or states.device.type == "mps" or states.itemsize > 4:
        return [None]
    from structlens_fast.gpu.vector_metrics import dtypes_to_try

    return [*dtypes_to_try(states), None]


def measure_all(layers: Layers, measures: Mapping[str, tuple[Measure, Array]]) -> dict[str, Floats]:
    """Run each measure on its own mask. A device is waited for once, if its fastest type serves."""
    found: dict[str, Floats] = {}
    for dtype in _dtypes_to_try(layers.states):
        results = {
            name: measure(replace(layers, mask=mask, dtype=dtype))
            for name, (measure, mask) in measures.items()
            if name not in found
        }
        if not results:
            break
        parts = list(results.values())
        together = as_array(namespace(parts[0]).concatenate(parts, axis=2), "states")
        ends = np.cumsum([part.shape[2] for part in parts])
        for name, result in zip(results, np.split(together, ends[:-1], axis=2), strict=True):
            if dtype is None or not np.isnan(result).any():
                found[name] = result
    return found
