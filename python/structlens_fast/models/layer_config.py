"""The config of a model that keeps only some of its blocks."""

from __future__ import annotations

from transformers import PreTrainedConfig

from structlens_fast._types import JsonObject

# Settings that mean "the first k blocks", and settings that list blocks by index.
_LEADING_COUNTS = ("first_k_dense_replace", "max_window_layers", "num_dense_layers")
_INDEX_LISTS = (
    "mlp_only_layers",
    "moe_layers",
    "attn_layer_indices",
    "full_attn_idxs",
    "cross_attention_layers",
)
# The endings of lists that may be as long as the model is deep only by chance.
_NOT_PER_LAYER = ("architectures", "attention_types", "_id", "_ids", "_tokens")


def keep_layers(config: PreTrainedConfig, depth: int, kept: list[int]) -> None:
    """Edit a text config in place, so that it describes only the `kept` blocks."""
    changes = _changed_settings(config.to_dict(), depth, kept)
    depth_name = "decoder_layers" if hasattr(config, "decoder_layers") else "num_hidden_layers"
    setattr(config, depth_name, len(kept))
    # Setting this one validates it against the others, so it goes last.
    overrides = changes.pop("per_layer_config", None)
    for name, value in changes.items():
        setattr(config, name, value)
    if overrides is not None:
        config.per_layer_config = overrides
    if len(getattr(config, "stage_names", ())) == depth + 1:  # a backbone names its output layers
        layers = [index % (depth + 1) for index in config.out_indices]
        config.stage_names = config.stage_names[: len(kept) + 1]
        config.out_indices = sorted({len([old for old in kept if old < layer]) for layer in layers})


def _changed_settings(settings: JsonObject, depth: int, kept: list[int]) -> JsonObject:
    changes: JsonObject = {}
    period = settings.get("decoder_sparse_step", 1)
    if period > 1:  # a period cannot describe the survivors, so list the dense blocks instead
        dense = {block for block in range(depth) if (block + 1) % period != 0}
        settings["mlp_only_layers"] = dense | set(settings.get("mlp_only_layers") or [])
        changes["decoder_sparse_step"] = 1
    for name, value in settings.items():
        if value is None or name.endswith(_NOT_PER_LAYER):
            continue
        if name in _LEADING_COUNTS:
            changes[name] = len([old for old in kept if old < value])
        elif name == "num_blocks" and value == depth:  # xLSTM states its depth twice
            changes[name] = len(kept)
        elif name == "num_kv_shared_layers":  # which means the last k blocks
            changes[name] = len([old for old in kept if old >= depth - value])
        elif name in _INDEX_LISTS:
            changes[name] = [new for new, old in enumerate(kept) if old in value]
        elif name == "per_layer_config" and value:
            by_block = {int(block): overrides for block, overrides in value.items()}
            changes[name] = {new: by_block[old] for new, old in enumerate(kept) if old in by_block}
        elif isinstance(value, list | tuple) and len(value) == depth:
            changes[name] = [value[old] for old in kept]
    if "attention_types" in settings:  # GPT-Neo derives attention_layers from this on loading
        changes["attention_types"] = [[changes["attention_layers"], 1]]
    return changes
