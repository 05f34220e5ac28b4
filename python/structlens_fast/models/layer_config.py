"""The config of a model that keeps only some of its blocks."""

from __future__ import annotations

from typing import Any

# Settings that mean "the first k blocks", and settings that list blocks by index.
_LEADING_COUNTS = ("first_k_dense_replace", "max_window_layers", "num_dense_layers")
_INDEX_LISTS = ("mlp_only_layers", "moe_layers", "attn_layer_indices", "full_attn_idxs")
_NOT_PER_LAYER = ("architectures", "attention_types", "_id", "_ids", "_tokens")


def keep_layers(config: Any, kept: list[int]) -> None:
    """Edits a text config in place. What this misses, removal finds by building both models."""
    depth, settings = config.num_hidden_layers, config.to_dict()
    changes: dict[str, Any] = {}
    if settings.get("decoder_sparse_step", 1) > 1:  # a period cannot describe the survivors
        dense = {i for i in range(depth) if (i + 1) % settings["decoder_sparse_step"]}
        settings["mlp_only_layers"] = dense | set(settings.get("mlp_only_layers") or [])
        changes["decoder_sparse_step"] = 1
    for name, value in settings.items():
        if value is None or name.endswith(_NOT_PER_LAYER):
            continue
        if name in _LEADING_COUNTS:
            changes[name] = sum(old < value for old in kept)
        elif name == "num_kv_shared_layers":
            changes[name] = sum(old >= depth - value for old in kept)
        elif name in _INDEX_LISTS:
            changes[name] = [new for new, old in enumerate(kept) if old in value]
        elif name == "per_layer_config" and value:
            changes[name] = {kept.index(int(i)): v for i, v in value.items() if int(i) in kept}
        elif isinstance(value, list | tuple) and len(value) == depth:
            changes[name] = [value[old] for old in kept]
    if "attention_types" in settings:  # GPT-Neo derives attention_layers from this on loading
        changes["attention_types"] = [[changes["attention_layers"], 1]]
    config.num_hidden_layers = len(kept)
    for name in sorted(changes, key=lambda name: name == "per_layer_config"):
        setattr(config, name, changes[name])
