"""Load a PEFT adapter onto its base model, and verify that the result is the adapted model."""

from __future__ import annotations

import torch

from structlens_fast.about import needs_extra
from structlens_fast.models.architecture import entry_point
from structlens_fast.models.edits import evaluating
from structlens_fast.models.forward import run_model
from structlens_fast.models.self_checks import clearly_differ, trial_rows
from structlens_fast.models.types import Model


def with_adapter(base: Model, name: str, revision: str | None, needs_head: bool) -> torch.nn.Module:
    """Load an adapter, and merge it into the weights if that changes nothing but the speed."""
    with needs_extra("adapters"):
        import peft

    stored = peft.load_peft_weights(name, device="cpu", revision=revision)
    _make_room_for_added_tokens(base, stored)
    adapted = peft.PeftModel.from_pretrained(base, name, revision=revision).eval()
    if entry_point(adapted) is adapted:
        return adapted
    # Only this second way of loading reports the weights that found no place.
    report = adapted.load_adapter(name, "default", revision=revision)
    unused = [key for key in report.unexpected_keys if needs_head or "lora_" in key]
    lost = [*report.missing_keys, *unused]
    if lost:
        raise ValueError(
            f"{len(lost)} of its weights do not match a {type(base).__name__}, such as "
            f"{min(lost)}; load it with peft onto the model that it was trained on, and pass that"
        )
    if getattr(base, "is_quantized", False):
        return adapted

    rows = trial_rows(base)
    with evaluating(adapted):
        wanted = run_model(base, rows)
        _untie_adapted_embeddings(base)
        merged = adapted.merge_and_unload()
        if clearly_differ(merged, run_model(merged, rows), wanted):
            raise ValueError("merging it changes its outputs; load it with peft, and pass that")
    return merged


def _make_room_for_added_tokens(base: Model, stored: dict[str, torch.Tensor]) -> None:
    """Resize the embeddings to those that the adapter brings, if it brings any."""
    embeddings = base.get_input_embeddings()
    path = next(name for name, module in base.named_modules() if module is embeddings)
    for key, weight in stored.items():
        is_embeddings = key.replace(".base_layer", "").endswith(f"{path}.weight")
        if is_embeddings and len(weight) != embeddings.num_embeddings:
            with torch.random.fork_rng(devices=[]):
                base.resize_token_embeddings(len(weight), mean_resizing=False)
            return


def _untie_adapted_embeddings(base: Model) -> None:
    """Give the head its own weight if either side is adapted, or merging would change both."""
    head = base.get_output_embeddings()
    sides = (base.get_input_embeddings(), head)
    if head is None or not any(type(side).__module__.startswith("peft.") for side in sides):
        return
    if hasattr(head, "get_base_layer"):
        head = head.get_base_layer()
    if isinstance(head, torch.nn.Linear):
        head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
    base.config.tie_word_embeddings = False
    base.config.get_text_config().tie_word_embeddings = False
