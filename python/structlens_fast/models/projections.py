"""The linear maps that write a block's updates into the residual stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import torch
from transformers.pytorch_utils import Conv1D

from structlens_fast.models.edits import Edits
from structlens_fast.models.spans import Spans
from structlens_fast.models.types import Args, Ids

LinearMap: TypeAlias = torch.nn.Linear | Conv1D

# A map counts as added to the stream if a push on it arrives with at least this gain, and with no
# more than this distortion.
_LEAST_GAIN = 0.01
_RELATIVE_TOLERANCE = 1e-4


@dataclass
class Call:
    """A projection's latest call, with the tokens as rows."""

    #: Its inputs, and a column of ones if it has a bias.
    features: torch.Tensor
    #: What it added to the state.
    update: torch.Tensor


@dataclass(frozen=True)
class Projection:
    """Adding x to `module`'s output adds `gain` * x to the residual stream."""

    module: LinearMap
    gain: float

    @contextmanager
    def recording(self) -> Iterator[Call]:
        call = Call(features=torch.empty(0), update=torch.empty(0))

        def record(module: torch.nn.Module, args: Args, output: torch.Tensor) -> None:
            call.features = args[0].flatten(0, -2).float()
            if self.module.bias is not None:
                call.features = torch.nn.functional.pad(call.features, (0, 1), value=1)
            call.update = self.gain * output.flatten(0, -2).float()

        with self.module.register_forward_hook(record):
            yield call

    def add(self, correction: torch.Tensor, edits: Edits) -> None:
        """Makes the state grow by `features` @ `correction`."""
        module = self.module
        correction = correction / self.gain
        if module.bias is not None:
            edits.set_weight(module, "bias", module.bias + correction[-1])
            correction = correction[:-1]
        if not isinstance(module, Conv1D):  # which alone stores [inputs, outputs]
            correction = correction.T
        edits.set_weight(module, "weight", module.weight + correction)


@dataclass(frozen=True)
class BlockProjections:
    """The output projections of a block's MLP, and of its attention if it has one."""

    mlp: Projection
    attention: Projection | None


def find_projections(
    spans: Spans, ids: Ids, state: torch.Tensor, index: int
) -> BlockProjections | None:
    """The projections of block `index`, given its input `state`.

    There are none unless a trial shows that the last one's output is simply added. It is not where
    a norm, a gate or routed experts follow, and a quantised map cannot be edited.
    """
    block = spans.blocks[index]
    with _recording_linear_maps(block) as calls:
        output = spans.advance([ids], state, index, index + 1)
    writers = [
        module
        for module, shape in calls
        if shape[-1] == output.shape[-1] and shape.numel() == output.numel()
    ]
    if not writers or not _is_editable(writers[-1]):
        return None
    last = writers[-1]

    def output_after(push: torch.Tensor) -> torch.Tensor:
        # In float32 from here on. Half precision would hide a gate that is nearly constant.
        with last.register_forward_hook(lambda _, __, y: y.float() + push.reshape(y.shape)):
            return spans.advance([ids], state, index, index + 1)

    push = _random_push(output)
    try:
        moved = output_after(push) - output_after(torch.zeros_like(push))
    except RuntimeError:  # what follows cannot take float32, so it is more than a sum
        return None
    gain = float((moved * push).sum() / push.square().sum())
    distortion = float((moved - gain * push).norm() / push.norm())
    if not (gain > _LEAST_GAIN and distortion < _RELATIVE_TOLERANCE):
        return None

    mlp = next(part for part in block.children() if last in part.modules())
    earlier = [module for module in writers if module not in mlp.modules()]
    has_attention = bool(earlier) and _is_editable(earlier[-1])
    attention = Projection(earlier[-1], gain) if has_attention else None
    return BlockProjections(Projection(last, gain), attention)


@contextmanager
def _recording_linear_maps(block: torch.nn.Module) -> Iterator[list[tuple[LinearMap, torch.Size]]]:
    """Yields a list that gains each linear map as it runs, with the shape of its output."""
    calls: list[tuple[LinearMap, torch.Size]] = []

    def record(module: LinearMap, args: Args, output: torch.Tensor) -> None:
        calls.append((module, output.shape))

    with ExitStack() as hooks:
        for part in block.modules():
            if isinstance(part, torch.nn.Linear | Conv1D):
                hooks.enter_context(part.register_forward_hook(record))
        yield calls


def _random_push(state: torch.Tensor) -> torch.Tensor:
    """Seeded noise that is as large as each token's state."""
    noise = torch.randn(state.shape, generator=torch.Generator().manual_seed(0))
    return noise.to(state.device) * state.float().square().mean(-1, keepdim=True).sqrt()


def _is_editable(module: LinearMap) -> bool:
    weight = module.weight
    return not weight.is_meta and weight.is_floating_point() and weight.element_size() >= 2
