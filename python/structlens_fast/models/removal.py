"""Removes blocks so that the model runs, generates, saves and reloads correctly.

There is no list of supported families. The model is built without weights from its old config and
from its new one. If a surviving block would come back from a checkpoint as anything other than
what it is now, the removal is refused.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from structlens_fast.models.anatomy import (
    blocks_of,
    refuse_encoder_decoder,
    shared_key_producers,
    text_config,
    text_stack,
)
from structlens_fast.models.edits import Edits
from structlens_fast.models.layer_config import keep_layers
from structlens_fast.models.loading import quietly
from structlens_fast.trees.inputs import as_count

# Attributes that say where a block stands, and so take the rebuilt model's values.
_POSITIONAL = re.compile(
    r"layer_(idx|id|index|number|num)$|num_(hidden_)?layers$|^store_full_length"
)
# Gemma 3n and Gemma 4 keep a slice for each block in these weights, along this axis.
_SLICED = {"embed_tokens_per_layer": 1, "per_layer_model_projection": 0}


def remove_blocks(model: Any, blocks: Iterable[int]) -> None:
    """Delete blocks from a transformers decoder, in place. Blocks count from 0.

    Raises
    ------
    ValueError
        Before the model is touched, for an index out of range, for removing every block, and for
        a result that the model's config cannot describe.
    """
    with Edits() as edits:
        Removal(model, blocks).apply(edits)
        edits.keep()


@contextmanager
def skip_blocks(model: Any, blocks: Iterable[int]) -> Iterator[Any]:
    """`remove_blocks` for the length of a `with` block, also if that ends in an exception."""
    with Edits() as edits:
        Removal(model, blocks).apply(edits)
        yield model


def _skeleton(model: Any, config: Any) -> Any:
    """What `from_pretrained` would build for this config, without weights."""
    with quietly(), torch.device("meta"), torch.random.fork_rng(devices=[]):
        return type(model)(type(config).from_dict(copy.deepcopy(config.to_dict())))


def _traits(module: Any, leave_out: Any = None) -> dict[str, Any]:
    """By dotted name: each part's type, plain attributes and weight shapes."""
    traits: dict[str, Any] = {}
    for path, part in module.named_modules(memo={leave_out}):
        plain = bool | int | float | str | None
        own = {name: value for name, value in vars(part).items() if isinstance(value, plain)}
        own |= {name: weight.shape for name, weight in part.named_parameters(recurse=False)}
        own["type"] = type(part).__name__
        traits |= {f"{path}.{name}".lstrip("."): value for name, value in own.items()}
    return traits


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}


class Removal:
    """A checked plan. Making one changes nothing."""

    def __init__(self, model: Any, blocks: Iterable[int]) -> None:
        refuse_encoder_decoder(model, "removing blocks")
        self.model, self.blocks = model, blocks_of(model)
        depth = len(self.blocks)
        self.removed = sorted({as_count(block, "a block index", minimum=0) for block in blocks})
        if self.removed and self.removed[-1] >= depth:
            raise ValueError(
                f"block {self.removed[-1]} is out of range: blocks are 0 to {depth - 1}"
            )
        self.kept = [block for block in range(depth) if block not in self.removed]
        if not self.kept:
            raise ValueError(f"cannot remove all {depth} blocks")
        for block in shared_key_producers(model).intersection(self.removed):
            raise self._refusal(f"later blocks use the keys of block {block}")

        # Other models may hold the same config object, so the edits go to a copy.
        self.copies: dict[int, Any] = {}
        config = copy.deepcopy(model.config, self.copies)
        self.rescaled = getattr(text_config(model), "scale_attn_by_inverse_layer_idx", False)
        try:
            keep_layers(config.get_text_config(), self.kept)
            before, after = _skeleton(model, model.config), _skeleton(model, config)
        except Exception as error:  # each config validates itself in its own way
            raise self._refusal(f"its config rejects the result ({error})") from error
        self.attributes: list[tuple[Any, str, Any]] = []
        self._compare(before, after)

    def _refusal(self, cause: str) -> ValueError:
        family = self.model.config.model_type
        return ValueError(f"cannot remove blocks {self.removed} from this {family} model: {cause}")

    def _compare(self, before: Any, after: Any) -> None:
        old_blocks, new_blocks = blocks_of(before), blocks_of(after)
        for old, block in zip(self.kept, new_blocks, strict=True):
            for name, value in _changes(_traits(old_blocks[old]), _traits(block)).items():
                if not (_POSITIONAL.search(name.rpartition(".")[2]) or self._is_rescaled(name)):
                    raise self._refusal(f"its config would give block {old} another {name}")
                self.attributes.append((self.blocks[old], name, value))
        for name, value in _changes(
            _traits(before, old_blocks), _traits(after, new_blocks)
        ).items():
            if not isinstance(value, torch.Size):
                self.attributes.append((self.model, name, value))
            elif name.split(".")[-2:][0] not in _SLICED:
                raise self._refusal(f"the shape of {name} depends on the depth")

    def _is_rescaled(self, name: str) -> bool:
        return self.rescaled and name == "attn.scaling"

    @torch.no_grad()
    def apply(self, edits: Edits) -> None:
        if not self.removed:
            return
        for root, name, value in self.attributes:
            path, _, attribute = name.rpartition(".")
            edits.set(root.get_submodule(path), attribute, value)
        for module in self.model.modules():
            if id(vars(module).get("config")) in self.copies:
                edits.set(module, "config", self.copies[id(module.config)])
        self._slice_weights(edits)
        if self.rescaled:
            self._rescale_queries(edits)
        path = next(name for name, module in self.model.named_modules() if module is self.blocks)
        owner, _, attribute = path.rpartition(".")
        survivors = torch.nn.ModuleList(self.blocks[old] for old in self.kept)
        survivors.training = self.blocks.training
        edits.set(self.model.get_submodule(owner), attribute, survivors)
        if placed := getattr(self.model, "hf_device_map", None):
            edits.set(self.model, "hf_device_map", dict(self._renumbered(placed, path)))

    def _slice_weights(self, edits: Edits) -> None:
        for name, axis in _SLICED.items():
            if (module := getattr(text_stack(self.model), name, None)) is not None:
                slices = module.weight.chunk(len(self.blocks), axis)
                edits.set_weight(module, "weight", torch.cat([slices[i] for i in self.kept], axis))

    def _rescale_queries(self, edits: Edits) -> None:
        """GPT-2 can divide attention by the block's index + 1. The queries make up for a move."""
        for new, old in enumerate(self.kept):
            fused = self.blocks[old].get_submodule("attn.c_attn")
            for name in ("weight", "bias"):
                values = getattr(fused, name).clone()
                values[..., : values.shape[-1] // 3] *= (new + 1) / (old + 1)
                edits.set_weight(fused, name, values)

    def _renumbered(self, placed: dict[str, Any], path: str) -> Iterator[tuple[str, Any]]:
        for name, device in placed.items():
            if not (match := re.fullmatch(rf"{re.escape(path)}\.(\d+)(.*)", name)):
                yield name, device
            elif int(match[1]) in self.kept:
                yield f"{path}.{self.kept.index(int(match[1]))}{match[2]}", device
