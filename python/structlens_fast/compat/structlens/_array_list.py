"""The authors' package returns int32 arrays where our releases have returned lists."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from structlens_fast._types import Heads


def _on_the_array(operation: Callable[..., object]) -> Callable[..., object]:
    return lambda self, *other: operation(np.asarray(self), *other)


class ArrayList(list[int]):
    """A list that also does whatever only an array can.

    Where the two disagree, it is a list: `==` with a list gives one bool, `+` with a list joins,
    and `*` repeats.
    """

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Heads:
        return np.array(list(self), dtype=dtype or np.int32)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, index: Any) -> Any:  # noqa: ANN401 (as an array's)
        if isinstance(index, slice):
            return ArrayList(super().__getitem__(index))
        if isinstance(index, int | np.integer):
            return super().__getitem__(index)
        return np.asarray(self)[index]


def _list_or_array(name: str) -> Callable[..., object]:
    def method(self: ArrayList, other: object) -> object:
        if isinstance(other, np.ndarray | np.number | int | float):
            return getattr(operator, name)(np.asarray(self), other)
        return getattr(list, name)(self, other)

    return method


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__add__"):
    setattr(ArrayList, _name, _list_or_array(_name))
for _name in ("__sub__", "__truediv__", "__floordiv__", "__neg__"):
    setattr(ArrayList, _name, _on_the_array(getattr(operator, _name)))
