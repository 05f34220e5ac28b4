"""Tells one `edge_scores` function from another, so that no run resumes with the wrong one."""

from __future__ import annotations

import functools
import hashlib
import inspect
import types
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from structlens_fast.runs.run import fingerprint

_PLAIN = bool | int | float | complex | str | bytes | np.generic | torch.dtype | None


def describe_function(function: object) -> str:
    """Describe a function by its name, its code and the values that it refers to."""
    parts = [getattr(function, "__qualname__", type(function).__qualname__)]
    carried: object = function
    if isinstance(function, types.FunctionType):
        code = function.__code__
        constants = [repr(value) for value in code.co_consts if not inspect.iscode(value)]
        parts.append(fingerprint([code.co_code.hex(), code.co_names, constants]))
        carried = _carried_by(function)
    if carried != []:
        home = getattr(function, "__module__", None)
        parts.append(fingerprint(_Describer(home).describe(carried)))
    return " ".join(parts)


def _all_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from _all_code(constant)


def _carried_by(function: types.FunctionType) -> list[object]:
    """List a function's defaults, closure values, globals and inner code."""
    own, *inner = _all_code(function.__code__)
    names = sorted({name for code in (own, *inner) for name in code.co_names})
    values = [
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
        *inspect.getclosurevars(function).nonlocals.values(),
        *(function.__globals__[name] for name in names if name in function.__globals__),
        *inner,
    ]
    return [value for value in values if not inspect.ismodule(value)]


def _bytes_of(array: np.ndarray | torch.Tensor) -> bytes:
    if isinstance(array, torch.Tensor):
        array = array.detach().contiguous().reshape(-1).view(torch.uint8).numpy(force=True)
    return array.tobytes()


class _Describer:
    """Turns values into JSON. It looks inside the functions of the module `home`, and no others."""

    def __init__(self, home: str | None) -> None:
        self._home = home
        self._open: set[int] = set()

    def describe(self, value: object) -> object:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, np.ndarray | torch.Tensor):
            return [list(value.shape), hashlib.sha256(_bytes_of(value)).hexdigest()]
        if id(value) in self._open:
            return "itself"
        self._open.add(id(value))
        parts = [self.describe(part) for part in self._parts(value)]
        self._open.remove(id(value))
        return [getattr(value, "__qualname__", type(value).__qualname__), parts]

    def _parts(self, value: object) -> list[object]:
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_names, value.co_consts]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.MethodType):
            return [value.__self__, value.__func__]
        if isinstance(value, types.FunctionType):
            is_users = value.__module__ in (self._home, "__main__") or "<" in value.__qualname__
            return [value.__code__, *_carried_by(value)] if is_users else []
        if isinstance(value, torch.nn.Module):
            return [repr(value), value.state_dict()]
        if isinstance(value, type | types.ModuleType):
            return []
        return [getattr(value, "__dict__", None)]
