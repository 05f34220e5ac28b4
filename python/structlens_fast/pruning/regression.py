"""Ridge regression from a module's features to the error of the hidden states.

The penalty keeps the equations' condition number under about twice the number of rows, so float32
is enough to solve them. They are solved in place, which for a large model saves gigabytes.
"""

from __future__ import annotations

import torch

from structlens_fast.lenses.least_squares import LEAST_LENGTH, NormalEquations, check_finite

_LEAST_RIDGE = 1e-3
_LEAST_ENERGY = 1e-30  # keeps the equations solvable if every feature is zero


def _cholesky_in_place(symmetric: torch.Tensor) -> torch.Tensor:
    # Only a matrix that is stored by columns is not copied first.
    factor = symmetric.mT.cpu() if symmetric.is_mps else symmetric.mT
    return torch.linalg.cholesky(factor, out=factor)


def _solved(factor: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Solve with a Cholesky factor, which `torch.cholesky_solve` would copy."""
    halfway = torch.linalg.solve_triangular(factor, targets.to(factor), upper=False)
    return torch.linalg.solve_triangular(factor.mT, halfway, upper=True)


class Regression:
    """A fit to so many `rows`, which are added a batch at a time. It can be solved once.

    `ridge` is the penalty in tokens per feature, so that small samples are trusted less.
    """

    def __init__(self, rows: int, ridge: float, *, may_be_dual: bool = True) -> None:
        self._rows = rows
        self._ridge = ridge
        self._may_be_dual = may_be_dual
        self._equations = NormalEquations()
        # With fewer rows than features, the rows take less memory than their sums.
        self._features: list[torch.Tensor] = []
        self._errors: list[torch.Tensor] = []

    def add(
        self,
        features: torch.Tensor,
        states: torch.Tensor,
        targets: torch.Tensor,
        importance: torch.Tensor | float = 1.0,
    ) -> None:
        """Add a row for each token. Its `importance` [rows, 1] multiplies its error."""
        states = states.flatten(0, -2).to(features)
        targets = targets.flatten(0, -2).to(features)
        # Later blocks normalise each token, so what matters is its relative error.
        weights = importance / targets.norm(dim=-1, keepdim=True).clamp(min=LEAST_LENGTH)
        if self._may_be_dual and self._rows < features.shape[1]:
            self._features.append(features * weights)
            self._errors.append((targets - states) * weights)
        else:
            self._equations.add(features, targets - states, weights)

    def _penalties(self, energies: torch.Tensor, usual: torch.Tensor) -> torch.Tensor:
        """Return each feature's penalty, in a fit of as many as there are `usual` energies."""
        strength = self._ridge * len(usual) / self._rows + _LEAST_RIDGE
        return (energies + usual.median() + _LEAST_ENERGY) * strength

    def channel_scales(self) -> torch.Tensor:
        """Fit each channel from its own feature alone, which needs little ridge."""
        gram, cross = self._equations.take()
        energies = gram.diagonal()
        penalties = (energies + energies.median() + _LEAST_ENERGY) * _LEAST_RIDGE
        return cross.diagonal() / (energies + penalties)

    def solution(self) -> torch.Tensor:
        """Return the map [features, width], by the dual system if that is the smaller."""
        if not self._features:
            gram, cross = self._equations.take()
            gram.diagonal().add_(self._penalties(gram.diagonal(), gram.diagonal()))
            return _solved(_cholesky_in_place(gram), cross).to(cross)
        features = torch.cat(self._features)
        errors = torch.cat(self._errors)
        self._features.clear()
        energies = features.norm(dim=0).square()
        check_finite(energies, errors)
        scales = self._penalties(energies, energies).rsqrt()
        features *= scales
        kernel = features.new_zeros(len(features), len(features)).addmm_(features, features.T)
        kernel.diagonal().add_(1)
        dual = _solved(_cholesky_in_place(kernel), errors).to(errors)
        return scales[:, None] * (features.T @ dual)

    def solution_and_inverse(self, usual: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the map and the inverse Hessian. The `usual` features set the penalty's size."""
        gram, cross = self._equations.take()
        gram.diagonal().add_(self._penalties(gram.diagonal(), gram.diagonal()[usual]))
        factor = _cholesky_in_place(gram)
        solution = _solved(factor, cross)
        return solution, torch.cholesky_inverse(factor, out=factor)


def drop_features(
    weights: torch.Tensor, inverse: torch.Tensor, dropped: torch.Tensor, *, is_last: bool = False
) -> None:
    """Refit `weights` in place, so that the `dropped` features have none (Hassibi and Stork 1993).

    The `inverse` Hessian is updated for the next call, unless this one `is_last`.
    """
    rows = inverse[dropped]
    factor = _cholesky_in_place(rows[:, dropped])
    weights.addmm_(rows.T, _solved(factor, weights[dropped]), alpha=-1)
    if not is_last:
        inverse.addmm_(rows.T, _solved(factor, rows), alpha=-1)
