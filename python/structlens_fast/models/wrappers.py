"""The one place that knows what people wrap a model in: torch.compile, DataParallel and PEFT."""

from __future__ import annotations

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from structlens_fast.models.types import Model


def _without_torch_wrappers(given: torch.nn.Module) -> torch.nn.Module:
    """These change how fast a model runs, and not what it computes."""
    if isinstance(given, DataParallel | DistributedDataParallel):
        return _without_torch_wrappers(given.module)
    compiled = given._modules.get("_orig_mod")
    return given if compiled is None else _without_torch_wrappers(compiled)


def unwrap(given: object) -> Model:
    """The transformers model inside. Adapters such as LoRA stay in it, and stay active."""
    if isinstance(given, torch.nn.Module):
        inner = _without_torch_wrappers(given)
        if isinstance(inner, Model):
            return inner
        get_base_model = getattr(inner, "get_base_model", None)
        if get_base_model is not None:  # a PeftModel
            return unwrap(get_base_model())
    kind = type(given).__name__
    raise TypeError(f"model must be a hub id, a folder or a transformers model, not {kind}")


def entry_point(given: torch.nn.Module) -> torch.nn.Module:
    """The module to call for the model's logits: a PEFT wrapper if it acts on the input."""
    outer = _without_torch_wrappers(given)
    if isinstance(outer, Model):
        return outer
    for adapter in getattr(outer, "peft_config", {}).values():
        if adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None):
            return outer
    return unwrap(outer)


def refuse_adapters(given: torch.nn.Module) -> None:
    """For pruning: no PEFT layer or wrapper may stand between the weights and the output."""
    if any(type(part).__module__.startswith("peft.") for part in given.modules()):
        raise ValueError(
            "this model carries an adapter, and its checkpoint would hold the adapter alone; "
            "merge it first (merge_and_unload), or give the adapter's folder, which is merged"
        )
