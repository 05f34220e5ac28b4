"""A tuned lens's closed-form start, and the coordinates in which it is then refined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from structlens_fast.feedback import Progress
from structlens_fast.models.lens import Lens

RIDGE = 1e-3


def closed_form(
    lens: Lens, windows: Sequence[list[int]], progress: Progress
) -> list[dict[str, torch.Tensor]]:
    """Per layer, a ridge regression to the last layer.

    Each entry has the translator's `weight` and `bias`; the inputs' `mean` and `whitening` matrix;
    and the `spread` of each output channel.
    """
    sums: list[list[Any]] = [[0, 0] for _ in range(lens.depth)]
    squares: Any = 0
    typical: list[torch.Tensor] = []
    for done, ids in enumerate(windows, 1):
        layers = [x[0].to(lens.unembed.device).float() for x in lens.states([ids])]
        lengths = [x.norm(dim=-1, keepdim=True).clamp(min=1e-12) for x in layers]
        if not typical:
            typical, centres = [n.median() for n in lengths], [x.median(0).values for x in layers]
        # The final norm discards length, so every target gets the same one.
        targets = layers[-1] * (typical[-1] / lengths[-1])
        squares = squares + targets.var(0, correction=0) / len(windows)
        for layer, total in enumerate(sums):
            # The few tokens with huge states would otherwise take over the fit.
            weights = (2 * typical[layer] / lengths[layer]).clamp(max=1)
            inputs = (
                torch.nn.functional.pad(layers[layer] - centres[layer], (0, 1), value=1) * weights
            )
            total[0] = total[0] + inputs.T @ inputs
            total[1] = total[1] + inputs.T @ ((targets - centres[-1]) * weights)
        progress("closed-form fit", done, len(windows))
    return [
        _solve(gram, cross, centres[layer], centres[-1]) | {"spread": squares.sqrt()}
        for layer, (gram, cross) in enumerate(sums)
    ]


def _solve(gram: Any, cross: Any, centre: Any, target_centre: Any) -> dict[str, torch.Tensor]:
    like = gram
    gram, cross, centre, target_centre = (
        x.to("cpu" if x.device.type == "mps" else x.device).double()
        for x in (gram, cross, centre, target_centre)
    )
    if not (gram.isfinite().all() and cross.isfinite().all()):
        raise ValueError("the model's states are not finite; try a wider dtype")
    count = gram[-1, -1]
    mean, target_mean = gram[-1, :-1] / count, cross[-1] / count
    values, vectors = torch.linalg.eigh(gram[:-1, :-1] / count - mean.outer(mean))
    values = values.clamp(min=0)
    values += (RIDGE + len(mean) / count) * values.median() + 1e-6 * values.mean() + 1e-20
    weight = (vectors / values @ vectors.T @ (cross[:-1] / count - mean.outer(target_mean))).T
    bias = target_mean + target_centre - weight @ (mean + centre)
    weight.diagonal().sub_(1)  # the lens adds the state itself
    fitted = {
        "weight": weight,
        "bias": bias,
        "mean": mean + centre,
        "whitening": vectors / values.sqrt(),
    }
    return {name: value.to(like) for name, value in fitted.items()}


class Translator(torch.nn.Module):
    """The closed-form start plus a trained correction, which begins at zero.

    With `whiten`, the correction acts on whitened inputs and in units of each output's spread. One
    learning rate then suits every layer, channel and model, and far fewer steps are needed.
    """

    def __init__(self, start: dict[str, torch.Tensor], whiten: bool) -> None:
        super().__init__()
        self.start, self.whiten = start, whiten
        self.weight = torch.nn.Parameter(torch.zeros_like(start["weight"]))
        self.bias = torch.nn.Parameter(torch.zeros_like(start["bias"]))

    def _bias_gain(self) -> float:
        """A step of the weights moves an output through every input; the bias has to keep up."""
        return len(self.bias) ** 0.5

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        start, linear = self.start, torch.nn.functional.linear
        fitted = states + linear(states, start["weight"], start["bias"])
        if not self.whiten:
            return fitted + linear(states, self.weight, self.bias)
        white = (states - start["mean"]) @ start["whitening"]
        return fitted + linear(white, self.weight, self.bias * self._bias_gain()) * start["spread"]

    @torch.no_grad()
    def folded(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The same map as one weight and one bias."""
        start, weight, bias = self.start, self.weight.data, self.bias.data
        if self.whiten:
            weight = start["spread"][:, None] * weight @ start["whitening"].T
            bias = start["spread"] * bias * self._bias_gain() - weight @ start["mean"]
        return start["weight"] + weight, start["bias"] + bias
