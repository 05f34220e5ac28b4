"""Reads and writes lenses in the folder format of the tuned-lens package."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from structlens_fast.feedback import first_line, notice
from structlens_fast.models.loading import dtype_name, weights_fingerprint
from structlens_fast.models.types import Model

CONFIG = "config.json"
PARAMETERS = "params.pt"
LENS_TYPE = "linear_tuned_lens"
PUBLISHED = "AlignmentResearch/tuned-lens"
_TRAINING_RECORD = "training.json"
# NumPy's defaults, on which the hash rests.
_PRINTED_IN_FULL = 1000
_PRINTED_AT_EDGES = 3


class Affine(NamedTuple):
    """One layer's translator, which maps a state h to h + h W^T + b."""

    weight: torch.Tensor
    bias: torch.Tensor


def _unembed_hash(model: Model) -> str | None:
    """As the format defines it: of the head's weights, printed to one digit."""
    weight = getattr(model.get_output_embeddings(), "weight", None)
    if not isinstance(weight, torch.Tensor) or weight.is_meta or not weight.is_floating_point():
        return None
    if len(weight) > _PRINTED_IN_FULL:  # only the corners are printed
        weight = torch.cat([weight[:_PRINTED_IN_FULL], weight[-_PRINTED_AT_EDGES:]])
    with np.printoptions(threshold=_PRINTED_IN_FULL, edgeitems=_PRINTED_AT_EDGES):
        printed = np.array_str(weight.detach().float().cpu().numpy(), precision=1)
    return hashlib.sha256(printed.encode()).hexdigest()


def notice_other_model(name: str, model: Model) -> None:
    """A base model's lens is often put on its fine-tuned one, so this does not refuse."""
    config = json.loads(_locate(name, CONFIG).read_bytes())
    stored_hash = config.get("unembed_hash")
    record_path = Path(name, _TRAINING_RECORD)
    record = json.loads(record_path.read_bytes()) if record_path.is_file() else {}
    if record.get("dtype") == dtype_name(model.dtype):
        differs = record["weights"] != weights_fingerprint(model)
    else:
        differs = stored_hash is not None and _unembed_hash(model) not in (stored_hash, None)
    if differs:
        trained_for = config.get("base_model_name_or_path")
        notice(
            f"the lens {name} was trained for other weights than this model's ({trained_for}), "
            "so its readings may mean nothing"
        )


def write_translators(
    folder: Path, translators: Sequence[Affine], model: Model, name: str, shape: tuple[int, int]
) -> None:
    """`name` is the model's, and `shape` its depth and width."""
    depth, width = shape
    config = {
        "base_model_name_or_path": name,
        "d_model": width,
        "num_hidden_layers": depth,
        "bias": True,
        "base_model_revision": None,
        "unembed_hash": _unembed_hash(model),
        "lens_type": LENS_TYPE,
    }
    tensors = {}
    for layer, (weight, bias) in enumerate(translators):
        tensors[f"{layer}.weight"] = weight.detach().cpu().contiguous()
        tensors[f"{layer}.bias"] = bias.detach().cpu().contiguous()
    with (folder / PARAMETERS).open("wb") as file:  # given a path, torch hides why a write failed
        torch.save(tensors, file)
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
