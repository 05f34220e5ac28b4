"""Add LoRA adapters from peft to some blocks, for the length of a `with` block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch.utils.checkpoint import checkpoint
from transformers.pytorch_utils import Conv1D

from structlens_fast.about import needs_extra
from structlens_fast.models.edits import Edits
from structlens_fast.models.forward import run_model
from structlens_fast.models.projections import recording_visits
from structlens_fast.models.self_checks import Unsupported, trial_rows
from structlens_fast.models.types import Model
from structlens_fast.models.weight_updates import LinearMap, is_editable

if TYPE_CHECKING:
    from peft.tuners.lora import Linear

_ADAPTER = "default"


class Adapters:
    """The LoRA layers of a model. `weights` are the float32 parameters to train."""

    def __init__(self, layers: list[Linear]) -> None:
        self._layers = layers
        self.weights = torch.nn.ParameterList()
        for layer in layers:
            for factor in (layer.lora_A, layer.lora_B):
                self.weights.extend(factor.float().parameters())

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        for layer in self._layers:
            layer.enable_adapters(False)
        try:
            yield
        finally:
            for layer in self._layers:
                layer.enable_adapters(True)

    def merge(self, edits: Edits, after_each: Callable[[], None]) -> None:
        """Add the adapters to the base weights. `after_each` may free each replaced weight."""
        for layer in self._layers:
            base = layer.get_base_layer()
            merged = base.get_parameter("weight") + layer.get_delta_weight(_ADAPTER)
            edits.set_weight(base, "weight", merged)
            after_each()


def _linear_maps(model: Model, holder: torch.nn.Module) -> dict[str, LinearMap]:
    """Find the linear layers that a forward pass calls as modules, by name."""
    with recording_visits(holder) as visits:
        run_model(model, trial_rows(model))
    called = {visit.module for visit in visits}
    return {
        name: part
        for name, part in holder.named_modules()
        if isinstance(part, LinearMap) and part in called
    }


@contextmanager
def adapted(
    model: Model, blocks: Sequence[torch.nn.Module], rank: int, seed: int
) -> Iterator[Adapters]:
    """Add LoRA to the linear layers of `blocks`, and freeze all other weights."""
    with needs_extra("heal"):
        import peft

    holder = torch.nn.ModuleList(blocks)  # peft leaves its own attributes on this, not on the model
    maps = _linear_maps(model, holder)
    if not maps or not all(is_editable(part.weight) for part in maps.values()):
        raise Unsupported(model, "healing needs linear maps that are not quantised or offloaded")
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=rank,
        target_modules=list(maps),
        fan_in_fan_out=any(isinstance(part, Conv1D) for part in maps.values()),
    )
    with Edits() as edits:
        for weight in model.parameters():
            edits.set(weight, "requires_grad", False)
        for path, part in maps.items():  # so that undoing takes peft's layers out again
            parent, _, name = path.rpartition(".")
            edits.set(holder.get_submodule(parent), name, part)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            peft.inject_adapter_in_model(config, holder, _ADAPTER)
        layers = [part for part in holder.modules() if isinstance(part, peft.tuners.lora.Linear)]
        yield Adapters(layers)


@contextmanager
def recomputing(blocks: Sequence[torch.nn.Module]) -> Iterator[None]:
    """Run each block again in the backward pass, in place of keeping its activations."""
    with Edits() as edits:
        for block in blocks:
            edits.set(block, "forward", partial(checkpoint, block.forward, use_reentrant=False))
        yield
