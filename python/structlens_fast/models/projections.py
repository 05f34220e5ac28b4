"""The linear map that writes a block's last update into the residual stream."""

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
    """Adding x to `module`'s output adds `gain` * x to the block's."""

    module: Any
    gain: float

    @contextmanager
    def recording(self) -> Iterator[list[torch.Tensor]]:
        """Collects each call's inputs as [tokens, features], with a column of ones for a bias."""
        calls: list[torch.Tensor] = []

        def record(module: Any, args: Any) -> None:
            rows = args[0].reshape(-1, args[0].shape[-1]).float()
            calls.append(torch.nn.functional.pad(rows, (0, int(module.bias is not None)), value=1))

        with self.module.register_forward_pre_hook(record):
            yield calls

    def add(self, update: torch.Tensor, edits: Edits) -> None:
        """Makes the block's output grow by (recorded inputs) @ `update`."""
        module, update = self.module, update / self.gain
        if module.bias is not None:
            edits.set_weight(module, "bias", module.bias + update[-1])
            update = update[:-1]
        edits.set_weight(
            module, "weight", module.weight + (update if type(module) is Conv1D else update.T)
        )


def find_projection(
    spans: Spans, ids: list[int], state: torch.Tensor, block: int
) -> Projection | None:
    """The block's last plain linear map, if a trial shows that its output is simply added.

    It is not where a norm, a gate or routed experts follow, and a quantised map cannot be edited.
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
        return None
    module, output = fitting[-1]
    weight = module.weight
    if weight.is_meta or not weight.is_floating_point() or weight.element_size() < 2:
        return None
    noise = torch.randn(plain.shape, generator=torch.Generator().manual_seed(0)).to(plain.device)
    noise *= plain.square().mean(-1, keepdim=True).sqrt()
    with module.register_forward_hook(lambda _, __, y: y + noise.reshape(y.shape).to(y)):
        moved = spans.advance(ids, state, block, block + 1).float() - plain
    gain = float((moved * noise).sum() / noise.square().sum())
    tolerance = max(1e-4, 8 * torch.finfo(output.dtype).eps) * noise.norm()
    return (
        Projection(module, gain)
        if gain > 0.01 and (moved - gain * noise).norm() < tolerance
        else None
    )
