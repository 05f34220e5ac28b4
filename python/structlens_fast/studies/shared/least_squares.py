"""The sums of a weighted least-squares fit, for the studies that fit linear maps."""

from __future__ import annotations

import torch

#: A floor for the lengths that rows are weighted by.
LEAST_LENGTH = 1e-12


class NormalEquations:
    """X^T X and X^T Y, accumulated a window at a time."""

    def __init__(self) -> None:
        self._gram = torch.zeros(())
        self._cross = torch.zeros(())
        self.rows = 0

    @property
    def device(self) -> torch.device:
        return self._gram.device

    def add(self, inputs: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> None:
        """Add rows to the fit. `weights` [rows, 1] multiply both the inputs and the targets."""
        weighted = inputs * weights
        self._gram = self._gram + weighted.T @ weighted
        self._cross = self._cross + weighted.T @ (targets * weights)
        self.rows += len(inputs)

    def in_float64(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return both sums in float64, on a device that supports it."""
        device = "cpu" if self.device.type == "mps" else self.device
        gram = self._gram.to(device).double()
        cross = self._cross.to(device).double()
        if not (gram.isfinite().all() and cross.isfinite().all()):
            raise ValueError("the model's states are not finite; try a wider dtype")
        return gram, cross
