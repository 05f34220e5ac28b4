"""The linear maps that write a block's updates into the residual stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from structlens_fast.models.edits import Edits
from structlens_fast.models.spans import Spans


@dataclass(frozen=True)
class Projection:
    """Adding x to `module`'s output adds `gain` * x to the residual stream."""

    module: Any
    gain: float

    @contextmanager
    def recording(self) -> Iterator[list[torch.Tensor]]:
        """Yields a list that then holds the last call's input, and what it added to the state."""
        last: list[torch.Tensor] = []

        def record(module: Any, args: Any, output: torch.Tensor) -> None:
            last[:] = args[0].flatten(0, -2), self.gain * output.flatten(0, -2).float()

        with self.module.register_forward_hook(record):
            yield last

    def features(self, inputs: torch.Tensor) -> torch.Tensor:
        """Recorded inputs, with a column of ones if there is a bias."""
        return torch.nn.functional.pad(
            inputs.float(), (0, int(self.module.bias is not None)), value=1
        )

    def add(self, update: torch.Tensor, edits: Edits) -> None:
        """Makes the state grow by `features` @ `update`."""
        module, update = self.module, update / self.gain
        if module.bias is not None:
            edits.set_weight(module, "bias", module.bias + update[-1])
            update = update[:-1]
        edits.set_weight(
            module, "weight", module.weight + (update if type(module) is Conv1D else update.T)
        )


def find_projections(
    spans: Spans, ids: list[int], state: torch.Tensor, block: int
) -> list[Projection]:
    """The output projections of the block's attention, if it has one, and of its MLP.

    There are none unless a trial shows that the last one's output is simply added. It is not where
    a norm, a gate or routed experts follow, and a quantised map cannot be edited.
    """
    outputs: list[tuple[Any, torch.Tensor]] = []
    with ExitStack() as hooks:
        for part in spans.blocks[block].modules():
            if isinstance(part, torch.nn.Linear | Conv1D):
                hooks.enter_context(
                    part.register_forward_hook(lambda m, _, y: outputs.append((m, y)))
                )
        plain = spans.advance(ids, state, block, block + 1).float()
    fitting = [
        (m, y) for m, y in outputs if y.shape[-1] == plain.shape[-1] and y.numel() == plain.numel()
    ]
    if not fitting:
        return []
    module, output = fitting[-1]
    if not _editable(module):
        return []
    noise = torch.randn(plain.shape, generator=torch.Generator().manual_seed(0)).to(plain.device)
    noise *= plain.square().mean(-1, keepdim=True).sqrt()
    with module.register_forward_hook(lambda _, __, y: y + noise.reshape(y.shape).to(y)):
        moved = spans.advance(ids, state, block, block + 1).float() - plain
    gain = float((moved * noise).sum() / noise.square().sum())
    tolerance = max(1e-4, 8 * torch.finfo(output.dtype).eps) * noise.norm()
    if not (gain > 0.01 and (moved - gain * noise).norm() < tolerance):
        return []
    mlp = next(part for part in spans.blocks[block].children() if module in part.modules())
    attention = [m for m, _ in fitting if m not in mlp.modules()][-1:]
    return [Projection(m, gain) for m in [*attention, module] if _editable(m)]


def _editable(module: Any) -> bool:
    weight = module.weight
    return not weight.is_meta and weight.is_floating_point() and weight.element_size() >= 2
