"""The logit lens and the tuned lens, and the folder format of the tuned-lens package."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from structlens_fast.models.capture import run_stack, watching
from structlens_fast.models.loading import evaluating
from structlens_fast.models.unembedding import Unembedding

CONFIG, PARAMETERS = "config.json", "params.pt"
PUBLISHED = "AlignmentResearch/tuned-lens"


class Lens:
    """Reads logits from any layer of a causal model, or of an encoder-decoder's decoder.

    Parameters
    ----------
    model : transformers model
    tuned : str or path, optional
        A tuned lens: a folder, or the model id of a published one. By default the logit lens.

    Attributes
    ----------
    depth, width : int
        The model's blocks, and the width of its states.
    """

    def __init__(self, model: Any, tuned: str | os.PathLike[str] | None = None) -> None:
        self.model = model
        with evaluating(model):
            self.unembed = Unembedding(model)
        self.depth, self.width = self.unembed.depth, self.unembed.width
        #: Per layer below the last, W [out, in] and b of h + h W^T + b. Empty for the logit lens.
        self.translators: list[tuple[torch.Tensor, torch.Tensor]] = []
        if tuned is not None:
            self._read(os.fspath(tuned))

    def __repr__(self) -> str:
        kind = "tuned" if self.translators else "logit"
        return f"Lens({kind}, depth={self.depth}, width={self.width})"

    def __call__(
        self, states: torch.Tensor, layer: int, rows: Sequence[int] | None = None
    ) -> torch.Tensor:
        """Logits [..., vocabulary] of a layer's `states` [..., width], or only those of `rows`."""
        if not 0 <= layer <= self.depth:
            raise ValueError(f"layer must lie between 0 and {self.depth}, not {layer}")
        if states.shape[-1] != self.width:
            raise ValueError(f"states must have width {self.width}, not {states.shape[-1]}")
        if layer < len(self.translators):
            weight, bias = self.translators[layer]
            states = states.to(weight)
            states = states + torch.nn.functional.linear(states, weight, bias)
        return self.unembed(states, rows)

    def states(self, batch: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """Each layer's states [batch, tokens, width] for lists of token ids, padded on the right.

        An encoder-decoder gives those of its decoder's first position.
        """
        layers: list[torch.Tensor] = []
        with (
            evaluating(self.model),
            watching(self.model, lambda _, x: layers.append(x.clone()), all_streams=True),
        ):
            run_stack(self.model, batch)
        return layers

    def write(self, folder: Path, model_name: str) -> None:
        config = {
            "base_model_name_or_path": model_name,
            "d_model": self.width,
            "num_hidden_layers": self.depth,
            "bias": True,
            "base_model_revision": None,
            "unembed_hash": None,
            "lens_type": "linear_tuned_lens",
        }
        tensors = {
            f"{layer}.{name}": value.detach().cpu().contiguous()
            for layer, pair in enumerate(self.translators)
            for name, value in zip(("weight", "bias"), pair, strict=True)
        }
        torch.save(tensors, folder / PARAMETERS)
        (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")

    def _read(self, name: str) -> None:
        try:
            config_file, parameter_file = (_locate(name, file) for file in (CONFIG, PARAMETERS))
            config = json.loads(config_file.read_bytes())
            kind, shape = config.get("lens_type"), (config["num_hidden_layers"], config["d_model"])
            tensors = torch.load(parameter_file, map_location="cpu", weights_only=True)
            zeros = None if config.get("bias", True) else torch.zeros(shape[1])
            pairs = [
                (tensors[f"{i}.weight"], tensors[f"{i}.bias"] if zeros is None else zeros)
                for i in range(shape[0])
            ]
        except Exception as error:  # the hub client, JSON and torch each raise their own types
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise ValueError(f"cannot load the lens {name} ({cause})") from error
        if kind not in (None, "linear_tuned_lens"):
            raise ValueError(f"the lens {name} has the unknown type {kind!r}")
        if shape != (self.depth, self.width):
            raise ValueError(
                f"the lens {name} is for {shape[0]} blocks of width {shape[1]}, but the model has "
                f"{self.depth} of width {self.width}"
            )
        for layer, (weight, bias) in enumerate(pairs):
            fits = (weight.shape, bias.shape) == ((self.width,) * 2, (self.width,))
            if not (fits and weight.isfinite().all() and bias.isfinite().all()):
                raise ValueError(f"the lens {name} is damaged at layer {layer}")
        device = self.unembed.device
        self.translators = [(w.to(device).float(), b.to(device).float()) for w, b in pairs]


def _locate(name: str, file: str) -> Path:
    if os.path.isdir(name) or name.startswith((".", os.sep)):
        return Path(name, file)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(PUBLISHED, file, subfolder=f"lens/{name}", repo_type="space"))
