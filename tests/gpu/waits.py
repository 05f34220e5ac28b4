"""Counts the calls that would make the host wait for a device."""

import sys
from contextlib import contextmanager

from torch.overrides import TorchFunctionMode

WAITING = {"numpy", "cpu", "item", "tolist", "nonzero", "equal", "__float__", "__int__", "__bool__"}


@contextmanager
def counting_waits():
    """Only our own calls count, and not those of Triton's interpreter or of a model."""
    waits = []

    class Counter(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            caller = sys._getframe(1).f_globals["__name__"]
            if function.__name__ in WAITING and caller.startswith("structlens_fast"):
                waits.append(function.__name__)
            return function(*args, **(kwargs or {}))

    with Counter():
        yield waits
