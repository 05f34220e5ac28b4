"""The ways in which a linear correction of the residual stream folds into a block's weights.

In each, `module` is the part whose output, times `gain`, is added to the stream.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch
from transformers.pytorch_utils import Conv1D

from structlens_fast.models.anatomy import state_of
from structlens_fast.models.edits import Edits
from structlens_fast.models.types import Args, BlockOutput

LinearMap: TypeAlias = torch.nn.Linear | Conv1D

_LEAST_SQUARE = 1e-30
# A norm's channel whose gain is under this share of the usual one can carry little.
_SMALL_GAIN = 0.1


@dataclass
class Call:
    """A module's latest call, with the tokens as rows."""

    #: What a correction can read.
    features: torch.Tensor
    #: What the module added to the state.
    update: torch.Tensor


def is_editable(weight: torch.Tensor) -> bool:
    """It is neither offloaded nor quantised."""
    return not weight.is_meta and weight.is_floating_point() and weight.element_size() >= 2


def _rows(values: torch.Tensor) -> torch.Tensor:
    return values.flatten(0, -2).float()


def root_mean_square(rows: torch.Tensor) -> torch.Tensor:
    return (rows.square().mean(-1, keepdim=True) + _LEAST_SQUARE).sqrt()


def gains_of(norm: torch.nn.Module) -> torch.Tensor:
    """What an RMS norm multiplies each channel by. Some families store that less one."""
    return norm(torch.ones_like(norm.get_parameter("weight"))[None, None])[0, 0].float()


@dataclass(frozen=True)
class Fold:
    module: torch.nn.Module
    gain: float

    def _features(self, inputs: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def add(self, correction: torch.Tensor, edits: Edits) -> None:
        """Makes the state grow by `features` @ `correction`."""
        raise NotImplementedError

    @contextmanager
    def recording(self) -> Iterator[Call]:
        call = Call(features=torch.empty(0), update=torch.empty(0))

        def record(module: torch.nn.Module, args: Args, output: BlockOutput) -> None:
            call.features = self._features(args[0], state_of(output))
            call.update = self.gain * _rows(state_of(output))

        with self.module.register_forward_hook(record):
            yield call


@dataclass(frozen=True)
class Projection(Fold):
    """A linear map. The features are its inputs, and a column of ones if it has a bias."""

    module: LinearMap

    def _features(self, inputs: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        if self.module.bias is None:
            return _rows(inputs)
        return torch.nn.functional.pad(_rows(inputs), (0, 1), value=1)

    def add(self, correction: torch.Tensor, edits: Edits) -> None:
        module = self.module
        correction = correction / self.gain
        if module.bias is not None:
            edits.set_weight(module, "bias", module.bias + correction[-1])
            correction = correction[:-1]
        if not isinstance(module, Conv1D):  # which alone stores [inputs, outputs]
            correction = correction.T
        edits.set_weight(module, "weight", module.weight + correction)


@dataclass(frozen=True)
class NormedProjection(Fold):
    """A linear map before an RMS norm. Exact but for each token's scale, which the norm resets."""

    before: Projection

    def _features(self, inputs: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        return root_mean_square(_rows(inputs))

    @contextmanager
    def recording(self) -> Iterator[Call]:
        with super().recording() as call, self.before.recording() as inner:

            def divide(module: torch.nn.Module, args: Args, output: BlockOutput) -> None:
                call.features = inner.features / call.features

            with self.module.register_forward_hook(divide):
                yield call

    def add(self, correction: torch.Tensor, edits: Edits) -> None:
        gains = gains_of(self.module)
        floor = _SMALL_GAIN**2 * gains.square().median() + _LEAST_SQUARE
        self.before.add(correction / self.gain * gains / (gains.square() + floor), edits)


@dataclass(frozen=True)
class NormGains(Fold):
    """An RMS norm's gains. Each channel reads only itself, so a correction is one row."""

    def _features(self, inputs: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        return _rows(inputs) / root_mean_square(_rows(inputs))

    def add(self, correction: torch.Tensor, edits: Edits) -> None:
        weight = self.module.get_parameter("weight")
        edits.set_weight(self.module, "weight", weight + correction / self.gain)


class OutputWeight(NamedTuple):
    """The parameter `name` of `owner`, whose `axis` runs over the stream's channels."""

    owner: torch.nn.Module
    name: str
    axis: int

    def channels_last(self) -> torch.Tensor:
        return self.owner.get_parameter(self.name).movedim(self.axis, -1).float()

    def set(self, channels_last: torch.Tensor, edits: Edits) -> None:
        edits.set_weight(self.owner, self.name, channels_last.movedim(-1, self.axis))


@dataclass(frozen=True)
class Experts(Fold):
    """Routed experts. Their output is a weighted sum, so a map of it folds into each of them."""

    weights: tuple[OutputWeight, ...]

    def _features(self, inputs: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        return _rows(output)

    def add(self, correction: torch.Tensor, edits: Edits) -> None:
        for weight in self.weights:
            values = weight.channels_last()
            weight.set(values + values @ (correction / self.gain), edits)
