"""Convert what callers pass into NumPy arrays, without importing torch."""

from __future__ import annotations

import math
import sys
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._types import Array, Integers, States

if TYPE_CHECKING:
    import torch
    from typing_extensions import TypeIs

_FLOATS_THAT_NUMPY_HAS = ("torch.float16", "torch.float32", "torch.float64")


def is_tensor(value: object) -> TypeIs[torch.Tensor]:
    """Tell whether `value` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def namespace(states: States) -> ModuleType:
    """Return the module that computes on `states`: torch for a tensor, and otherwise NumPy."""
    return sys.modules["torch"] if is_tensor(states) else np


def has_masked_entries(value: object) -> bool:
    """Tell whether `value`, or an array in it, masks any entry."""
    if type(value) is np.ndarray or "numpy.ma" not in sys.modules:
        return False
    parts = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts)


def as_array(value: ArrayLike, name: str) -> Array:
    """Convert `value` to a NumPy array of real numbers, sharing memory where possible."""
    if is_tensor(value):
        return as_array(_tensor_to_numpy(value), name)
    if isinstance(value, list | tuple) and value and is_tensor(value[0]):
        value = [as_array(item, name) for item in value]
    if has_masked_entries(value):
        raise ValueError(f"{name} is a masked array, and only scores can be; fill it first")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length") from error
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    raise TypeError(f"{name} must hold real numbers, not {array.dtype}")


def _tensor_to_numpy(tensor: torch.Tensor) -> Array:
    if tensor.is_floating_point() and str(tensor.dtype) not in _FLOATS_THAT_NUMPY_HAS:
        tensor = tensor.float()
    return tensor.numpy(force=True)


def as_states(value: ArrayLike, name: str = "states") -> States:
    """Detach a tensor and leave it on its device. Convert anything else to an array."""
    return value.detach() if is_tensor(value) else as_array(value, name)


def cast_to(states: States, dtype: str) -> States:
    """Cast `states` to `dtype`, without a copy if they have that type already."""
    if is_tensor(states):
        return states.to(getattr(namespace(states), dtype))
    return states.astype(dtype, copy=False)


def as_lengths(lengths: ArrayLike | None, batch: tuple[int, ...], full: int) -> Integers:
    """Check `lengths`, and return one for each item of `batch`. None means `full`."""
    array = as_array(full if lengths is None else lengths, "lengths")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"lengths must be integers, not {array.dtype}")
    try:
        array = np.broadcast_to(array, batch)
    except ValueError:
        raise ValueError(f"lengths has shape {array.shape}, but the batch has {batch}") from None
    wrong = array[(array < 0) | (array > full)]
    if wrong.size:
        raise ValueError(f"lengths must lie between 0 and {full}, not {wrong[0]}")
    return np.ascontiguousarray(array, dtype=np.int64).reshape(-1)


def position(flat: int, batch: tuple[int, ...]) -> str:
    """Format a flat index into `batch` for an error message."""
    index = tuple(int(i) for i in np.unravel_index(flat, batch))
    return str(index[0] if len(index) == 1 else index)


def slices(length: int, step: int) -> list[slice]:
    """Split `length` items into consecutive slices of at most `step` items."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def even_slices(length: int, longest: int) -> list[slice]:
    """Split `length` items into as few consecutive slices as possible, of nearly equal sizes."""
    count = math.ceil(length / longest)
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]
