"""A model of the same config as another, with the random weights that training would start from."""

from __future__ import annotations

import copy
from dataclasses import dataclass

import torch
from transformers import PreTrainedConfig

from structlens_fast.models.quiet import quietly
from structlens_fast.models.types import Model


@dataclass(frozen=True)
class ModelSpec:
    """A model's class, config, dtype and devices, without its weights."""

    kind: type[Model]
    config: PreTrainedConfig
    dtype: torch.dtype
    devices: dict[str, str | int | torch.device]

    @classmethod
    def of(cls, model: Model) -> ModelSpec:
        config = copy.deepcopy(model.config)
        vars(config).pop("quantization_config", None)
        devices = getattr(model, "hf_device_map", None) or {"": model.device}
        in_memory = {name: "cpu" if place == "disk" else place for name, place in devices.items()}
        return cls(type(model), config, model.dtype, in_memory)

    def build(self, seed: int) -> Model:
        """Build the model. Its weights are drawn on the CPU, so they are the same on any device."""
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), quietly():
            torch.default_generator.manual_seed(seed)
            model = self.kind._from_config(copy.deepcopy(self.config), dtype=self.dtype).eval()
        places = set(self.devices.values())
        if len(places) == 1:
            return model.to(places.pop())
        import accelerate

        return accelerate.dispatch_model(model, self.devices)
