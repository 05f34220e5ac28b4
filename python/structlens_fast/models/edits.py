"""Changes to a model that can be taken back."""

from __future__ import annotations

from typing import Any

import torch

_ABSENT = object()


class Edits:
    """A log of attribute changes. A `with` block undoes them at its end, unless told to `keep`."""

    def __init__(self) -> None:
        self._log: list[tuple[Any, str, Any]] = []

    def set(self, owner: Any, name: str, value: Any) -> None:
        inherited = name not in vars(owner) and callable(getattr(type(owner), name, None))
        self._log.append((owner, name, _ABSENT if inherited else getattr(owner, name, _ABSENT)))
        setattr(owner, name, value)

    def set_weight(self, module: Any, name: str, value: torch.Tensor) -> None:
        """Swaps in a new parameter; the old one, which another model may share, is not written."""
        old = getattr(module, name)
        self.set(module, name, torch.nn.Parameter(value.to(old).contiguous(), old.requires_grad))

    def keep(self) -> None:
        self._log.clear()

    def hand_to(self, other: Edits) -> None:
        """Leaves it to `other` to keep or undo these changes."""
        other._log += self._log
        self.keep()

    def __enter__(self) -> Edits:
        return self

    def __exit__(self, *error: object) -> None:
        while self._log:
            owner, name, value = self._log.pop()
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)
