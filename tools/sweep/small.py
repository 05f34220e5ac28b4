"""A small random model of any type, made by shrinking the type's default config."""

from __future__ import annotations

import re

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel

DEPTH = 8
VOCABULARY = 300
_MOST_WEIGHTS = 50_000_000
_NOISE = 0.03

# The first pattern that matches all of a whole-number setting's name gives its value.
_SIZES = (
    (r".*(nextn|mtp).*", 0),
    (r".*vocab_size.*", VOCABULARY),
    (r"(num_hidden|num|n|encoder|decoder)_layers?", DEPTH),
    (r"num_kv_shared_layers", 2),
    (r"(mamba_)?n_groups?|topk_group|o_groups", 1),
    (r".*(per_tok(en)?|moe_k|moe_topk|top_k_experts|zero_expert_num)", 2),
    (r"n(um)?_shared_experts?", 1),
    (r"(moe_)?(n|num)_(\w+_)?experts", 4),
    (r"mamba_(n|num)_heads", 4),
    (r"mamba_(d_head|head_dim)", 32),
    (r"mamba_d_ssm", 128),
    (r".*_heads?(?<!d_head)(?<!dim_head)", 4),
    (r"qk_(no|ro)pe_head_dim|rotary_dim|.*(window|chunk_size|window_size|state_size|d_state)", 8),
    (r".*(head_dim|_rank|per_layer_input)|d_head|dim_head|kv_channels", 16),
    (r".*(intermediate|ffn|mlp|_ff).*(size|dim|mlp)|d_ff|dim_ff|dff|[nd]_inner|mlp_dim", 96),
    (r".*(hidden|embedding)_size|.*emb(ed|edding)?(_proj)?_dim|n_embd|d_model|lru_width", 64),
    (r"max_position_embeddings|n_positions|max_seq_len|context_length", 512),
)


def _small_number(name: str, value: int) -> int:
    for pattern, size in _SIZES:
        if value > 0 and re.fullmatch(pattern, name):
            return size
    return value


def _settings(default: PreTrainedConfig, cut_lists: bool) -> dict[str, object]:
    """Lists with an entry for each block are cut to size, or left for the config to derive."""
    settings: dict[str, object] = {}
    depth = getattr(default, "num_hidden_layers", None)
    for name, value in default.to_dict().items():
        if name in default.sub_configs and value is not None:
            part = getattr(default, name)
            settings[name] = {"model_type": part.model_type, **_settings(part, cut_lists)}
        elif re.search("token_(id|index)$", name) and value is not None:
            settings[name] = 0 if re.match("bos|eos|pad", name) else VOCABULARY - len(name)
        elif isinstance(value, bool):
            if name in ("is_decoder", "causal"):
                settings[name] = True
        elif isinstance(value, int) and _small_number(name, value) != value:
            settings[name] = _small_number(name, value)
        elif cut_lists and isinstance(value, list) and len(value) == depth:
            settings[name] = [value[block % len(value)] for block in range(DEPTH)]
    if "qk_rope_head_dim" in settings:  # from which these are derived
        settings.pop("head_dim", None)
        settings.pop("qk_head_dim", None)
    rope = getattr(default, "rope_parameters", None) or {}
    if "mrope_section" in rope or default.model_type.startswith("qwen3_5"):
        sections = {"mrope_section": [4, 2, 2], "partial_rotary_factor": 1.0}
        settings["rope_parameters"] = rope | sections
    return settings


def _mixed(*kinds: str) -> list[str]:
    return [kinds[block % len(kinds)] for block in range(DEPTH)]


# What a type needs beside its shrunk defaults.
_NEEDS: dict[str, dict[str, object]] = {
    "bamba": {"attn_layer_indices": [1, 3, 5, 7]},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "gemma3n_text": {"layer_types": _mixed("sliding_attention", "full_attention")},
    "gpt_neo": {"attention_types": [[["global", "local"], DEPTH // 2]]},
    "granitemoehybrid": {"layer_types": _mixed("mamba", "attention")},
    "hunyuan_v1_dense": {"head_dim": 16},
    "hunyuan_v1_moe": {"head_dim": 16},
    "lfm2": {"layer_types": _mixed("conv", "full_attention")},
    "lfm2_moe": {"layer_types": _mixed("conv", "full_attention")},
    "mamba2": {"head_dim": 32},
    "ministral": {"head_dim": 16},
    "nemotron": {"num_key_value_heads": 4},
    "nemotron_h": {"layers_block_type": _mixed("mamba", "mlp", "attention", "moe")},
    "xmod": {"default_language": "en_XX"},
    "zamba2": {"layers_block_type": _mixed("mamba", "hybrid")},
}


def _build(kind: str, cut_lists: bool) -> PreTrainedModel:
    settings = _settings(AutoConfig.for_model(kind), cut_lists) | _NEEDS.get(kind, {})
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings))
    if outline.num_parameters() > _MOST_WEIGHTS:
        raise MemoryError("the config did not shrink")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings))
    for weight in model.float().eval().parameters():
        if weight.is_floating_point():  # a gate that starts at zero would hide its block
            weight.copy_(weight.nan_to_num(0, 0, 0) + _NOISE * torch.randn_like(weight))
    if not model(torch.arange(20, 32)[None], use_cache=False).logits.isfinite().all():
        raise ValueError("the logits are not finite")
    return model


def small_model(kind: str) -> PreTrainedModel | None:
    """None if transformers cannot run the shrunk config."""
    for cut_lists in (False, True):
        try:
            return _build(kind, cut_lists)
        except Exception:  # each type rejects a config in its own way
            continue
    return None
