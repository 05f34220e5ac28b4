"""Changes to a model that can be taken back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from structlens_fast._checks import thread_count

_ABSENT = object()


class _Change(NamedTuple):
    owner: object
    name: str
    earlier: object


class Edits:
    """A log of attribute changes. A `with` block undoes them at its end, unless told to `keep`."""

    def __init__(self) -> None:
        self._log: list[_Change] = []
        self._parked: dict[torch.Tensor, torch.device] = {}

    def set(self, owner: object, name: str, value: object) -> None:
        # A method comes from the class, so undoing means deleting the instance's own.
        is_method = name not in vars(owner) and callable(getattr(type(owner), name, None))
        earlier = _ABSENT if is_method else getattr(owner, name, _ABSENT)
        self._log.append(_Change(owner, name, earlier))
        setattr(owner, name, value)

    def set_weight(self, module: torch.nn.Module, name: str, value: torch.Tensor) -> None:
        """Replace a parameter. The old tensor, which another model may share, is not written to."""
        old = getattr(module, name)
        self.set(module, name, torch.nn.Parameter(value.to(old).contiguous(), old.requires_grad))

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Undo the edits for the length of a `with` block. This is only for edits of weights."""
        self._unpark()
        with Edits() as again:
            for change in reversed(self._log):
                again.set(change.owner, change.name, change.earlier)
            yield

    def park(self) -> None:
        """Move the replaced weights off their device, until they are needed or given up."""
        for change in self._log:
            weight = change.earlier
            if isinstance(weight, torch.nn.Parameter) and weight not in self._parked:
                self._parked[weight] = weight.device
                weight.data = weight.data.cpu()

    def _unpark(self) -> None:
        while self._parked:
            weight, device = self._parked.popitem()
            weight.data = weight.data.to(device, copy=True)

    def keep(self) -> None:
        self._log.clear()  # first, so that each weight is freed as soon as it is back
        self._unpark()  # another model may share them

    def hand_to(self, other: Edits) -> None:
        """Move these edits into the log of `other`, which then keeps or undoes them."""
        other._log += self._log
        other._parked |= self._parked
        self._parked.clear()
        self.keep()

    def __enter__(self) -> Edits:
        return self

    def __exit__(self, *error: object) -> None:
        while self._log:
            change = self._log.pop()
            if change.earlier is _ABSENT:
                delattr(change.owner, change.name)
            else:
                setattr(change.owner, change.name, change.earlier)
        self._unpark()  # last, when the new weights have made room


@contextmanager
def plain_mode(model: torch.nn.Module) -> Iterator[None]:
    """Turn off dropout, and compiled graphs, which would not see hooks that are added later."""
    in_training = [module for module in model.modules() if module.training]
    try:
        if in_training:
            model.eval()
        with torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for module in in_training:
            module.training = True


@contextmanager
def evaluating(model: torch.nn.Module, threads: int | None = None) -> Iterator[None]:
    """Enter `plain_mode` without gradients and with `threads`. Restore the settings after."""
    earlier_threads = torch.get_num_threads()
    try:
        if threads is not None:
            torch.set_num_threads(thread_count(threads))
        with plain_mode(model), torch.no_grad():
            yield
    finally:
        torch.set_num_threads(earlier_threads)
