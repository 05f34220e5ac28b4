"""Reads and writes lenses in the folder format of the tuned-lens package."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from structlens_fast.feedback import first_line

CONFIG = "config.json"
PARAMETERS = "params.pt"
LENS_TYPE = "linear_tuned_lens"
PUBLISHED = "AlignmentResearch/tuned-lens"


class Affine(NamedTuple):
    """One layer's translator, which maps a state h to h + h W^T + b."""

    weight: torch.Tensor
    bias: torch.Tensor


def write_translators(
    folder: Path, translators: Sequence[Affine], model_name: str, depth: int, width: int
) -> None:
    config = {
        "base_model_name_or_path": model_name,
        "d_model": width,
        "num_hidden_layers": depth,
        "bias": True,
        "base_model_revision": None,
        "unembed_hash": None,
        "lens_type": LENS_TYPE,
    }
    tensors = {}
    for layer, (weight, bias) in enumerate(translators):
        tensors[f"{layer}.weight"] = weight.detach().cpu().contiguous()
        tensors[f"{layer}.bias"] = bias.detach().cpu().contiguous()
    torch.save(tensors, folder / PARAMETERS)
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")


def read_translators(name: str, depth: int, width: int) -> list[Affine]:
    """The lens in a folder, or published under a model id. It must be for a model of this shape."""
    try:
        config = json.loads(_locate(name, CONFIG).read_bytes())
        tensors = torch.load(_locate(name, PARAMETERS), map_location="cpu", weights_only=True)
        lens_depth = config["num_hidden_layers"]
        lens_width = config["d_model"]
        translators = []
        for layer in range(lens_depth):
            has_bias = config.get("bias", True)
            bias = tensors[f"{layer}.bias"] if has_bias else torch.zeros(lens_width)
            translators.append(Affine(tensors[f"{layer}.weight"], bias))
    except Exception as error:  # the hub client, JSON and torch each raise their own types
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise ValueError(f"cannot load the lens {name} ({cause})") from error

    if config.get("lens_type") not in (None, LENS_TYPE):
        raise ValueError(f"the lens {name} has the unknown type {config['lens_type']!r}")
    if (lens_depth, lens_width) != (depth, width):
        raise ValueError(
            f"the lens {name} is for {lens_depth} blocks of width {lens_width}, but the model has "
            f"{depth} of width {width}"
        )
    for layer, (weight, bias) in enumerate(translators):
        fits = weight.shape == (width, width) and bias.shape == (width,)
        if not (fits and weight.isfinite().all() and bias.isfinite().all()):
            raise ValueError(f"the lens {name} is damaged at layer {layer}")
    return translators


def _locate(name: str, file: str) -> Path:
    if os.path.isdir(name) or name.startswith((".", os.sep)):
        return Path(name, file)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(PUBLISHED, file, subfolder=f"lens/{name}", repo_type="space"))
