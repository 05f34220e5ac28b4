"""Checks and converts what callers pass, once, before it reaches a kernel."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from structlens_fast import _core

#: A NumPy array, a nested list or a torch tensor.
ArrayLike: TypeAlias = Any
Heads: TypeAlias = NDArray[np.int32]
Floats: TypeAlias = NDArray[np.float64]


def is_tensor(value: object) -> bool:
    """Whether `value` is a torch tensor, found without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(value: ArrayLike, name: str) -> NDArray[Any]:
    """`value` as a real NumPy array, sharing memory where it can."""
    if is_tensor(value):
        if value.is_floating_point() and str(value.dtype) not in _NUMPY_FLOATS:
            value = value.float()
        value = value.numpy(force=True)
    elif isinstance(value, list | tuple) and value and is_tensor(value[0]):
        value = [as_array(item, name) for item in value]
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length") from error
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


_NUMPY_FLOATS = ("torch.float16", "torch.float32", "torch.float64")


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """`value` as an int of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    count = operator.index(value)
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {count}")
    return count


def check_choice(value: str, choices: Collection[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def thread_count(threads: int | None) -> int:
    """`threads`, or the number of CPUs that this process may use."""
    if threads is not None:
        return min(as_count(threads, "threads"), 1024)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def as_lengths(lengths: ArrayLike, batch: tuple[int, ...], full: int) -> NDArray[np.int64]:
    """One length per item of `batch`, flattened. None means `full`."""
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
    """A flat index into `batch`, as a message should show it."""
    index = tuple(int(i) for i in np.unravel_index(flat, batch))
    return str(index[0] if len(index) == 1 else index)


def as_tree(heads: ArrayLike, name: str, *, forest: bool = False) -> Heads:
    """A checked int32 copy of one tree's heads, without its trailing padding."""
    array = as_array(heads, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have shape [nodes], not {list(array.shape)}")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integer heads, not {array.dtype}")
    present = np.flatnonzero(array != -1)
    if not present.size:
        raise ValueError(f"{name} has no nodes")
    array = array[: present[-1] + 1].copy()
    wrong = np.flatnonzero((array < 0) | (array >= len(array)))
    if wrong.size:
        raise ValueError(
            f"{name}: node {wrong[0]} has head {array[wrong[0]]}, out of range for "
            f"{len(array)} nodes (a root is its own head, and -1 only pads the end)"
        )
    tree = array.astype(np.int32, copy=False)
    if (node := _core.find_cycle(tree)) >= 0:
        raise ValueError(f"{name} is not a tree: node {node} lies on a cycle")
    roots = np.flatnonzero(tree == np.arange(len(tree)))
    if len(roots) > 1 and not forest:
        raise ValueError(f"{name} has several roots, among them nodes {roots[0]} and {roots[1]}")
    return tree


def as_trees(heads: ArrayLike, *, forest: bool = False) -> list[Heads]:
    """The checked rows of a [layers, nodes] array of heads."""
    array = as_array(heads, "heads")
    if array.ndim != 2:
        raise ValueError(f"heads must have shape [layers, nodes], not {list(array.shape)}")
    return [as_tree(row, f"heads of layer {i}", forest=forest) for i, row in enumerate(array)]
