"""Gets a model and its tokenizer from a hub id, a folder or the caller."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict

import torch
import transformers
from transformers.utils import cached_file

from structlens_fast._checks import check_choice
from structlens_fast._types import JsonObject
from structlens_fast.about import needs_extra
from structlens_fast.feedback import first_line
from structlens_fast.models.capture import LayerReader
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.quiet import quietly
from structlens_fast.models.types import Dtype, Model, ModelSource, Tokenizer, TokenizerSource
from structlens_fast.models.wrappers import entry_point, unwrap

DTYPES = ("float32", "bfloat16", "float16", "float64", "auto")
# Of each weight, about this many values go into the model's fingerprint. A prime keeps them from
# falling into one column.
_VALUES_PER_WEIGHT = 61
_FINGERPRINT_LENGTH = 16
_ADAPTER_CONFIG = "adapter_config.json"


class LoadingKeywords(TypedDict, total=False):
    """The fields of `Loading`, for the functions that take them as keywords."""

    device: str | None
    dtype: Dtype | None
    trust_remote_code: bool


@dataclass(frozen=True)
class Loading:
    """How to load a model that is given by name."""

    device: str | None = None
    dtype: Dtype | None = None
    trust_remote_code: bool = False
    hub_revision: str | None = None

    def __post_init__(self) -> None:
        if self.dtype is not None:
            check_choice(dtype_name(self.dtype), DTYPES, "dtype")


@dataclass(frozen=True)
class Loaded:
    """A model with its tokenizer.

    Attributes
    ----------
    model : transformers model
        Without any wrapper.
    stored_dtype : torch.dtype
        The checkpoint's, whatever it runs in.
    given : torch module
        The model as the caller has it, with its wrappers.
    origin : str, optional
        The folder or hub id that we loaded the weights from.
    commit : str, optional
        Its revision on the hub.
    """

    model: Model = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)
    name: str
    stored_dtype: torch.dtype
    given: torch.nn.Module = field(repr=False)
    origin: str | None = None
    commit: str | None = None

    @property
    def revisions(self) -> dict[str, str | None]:
        return {self.name: self.commit}

    @cached_property
    def reader(self) -> LayerReader:
        return LayerReader(self.given)

    @cached_property
    def predictor(self) -> Predictor:
        predictor = Predictor(self.given)
        predictor.check_causal()
        return predictor

    def identity(self) -> JsonObject:
        """What results record of the model, so that a resumed run can tell if it changed."""
        return {
            "model": self.name,
            "weights": weights_fingerprint(self.given),
            "dtype": dtype_name(self.model.dtype),
            "device": self.model.device.type,
        }


def weights_fingerprint(model: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for weight in model.parameters():
        if weight.is_floating_point() and not weight.is_meta:
            values = weight.detach().reshape(-1)
            stride = len(values) // _VALUES_PER_WEIGHT + 1
            digest.update(values[::stride].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:_FINGERPRINT_LENGTH]


def dtype_name(dtype: Dtype) -> str:
    return str(dtype).removeprefix("torch.")


def open_model(
    source: ModelSource,
    tokenizer: TokenizerSource | None = None,
    loading: Loading = Loading(),
    *,
    needs_head: bool = True,
) -> Loaded:
    """Loads `source` if it is a name or a folder. A loaded model is used where and as it is."""
    given: torch.nn.Module
    commit = revision_of(source, loading.hub_revision)
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        origin = base_of(name, loading.hub_revision)
        # An adapter's revision is not its base model's.
        of_origin = loading if origin == name else replace(loading, hub_revision=None)
        given, stored_dtype = _load_model(origin, of_origin, needs_head)
        if origin != name:
            given = _with_adapter(given, name, loading.hub_revision)
    else:
        given = source
        origin = None
        stored_dtype = unwrap(given).dtype
        name = unwrap(given).name_or_path or type(unwrap(given)).__name__
        if loading.device is not None or loading.dtype is not None:
            raise ValueError(
                "device and dtype apply only when loading; move a loaded model yourself"
            )
    model = unwrap(given)
    if needs_head and not model.can_generate():
        raise ValueError(f"{name} cannot predict the next token, which this needs")
    tokenizer = open_tokenizer(source, tokenizer, loading)
    return Loaded(model, tokenizer, name, stored_dtype, given, origin, commit)


def open_tokenizer(
    source: ModelSource, tokenizer: TokenizerSource | None, loading: Loading
) -> Tokenizer:
    """The one that is given, or else the model's own. An adapter may leave it to its base model."""
    at_main = replace(loading, hub_revision=None)
    if isinstance(tokenizer, str | os.PathLike):
        return _load_tokenizer(os.fspath(tokenizer), os.fspath(tokenizer), at_main)
    if tokenizer is not None:
        return tokenizer
    if not isinstance(source, str | os.PathLike):
        unwrap(source)  # which refuses what is not a model
        raise ValueError("a loaded model needs its tokenizer: pass tokenizer=")
    name = os.fspath(source)
    revision_of(name, loading.hub_revision)  # which refuses one that is not there
    base = base_of(name, loading.hub_revision)
    if base == name or _optional_file(name, "tokenizer_config.json", loading.hub_revision):
        return _load_tokenizer(name, name, loading)
    return _load_tokenizer(base, name, at_main)


def revision_of(source: ModelSource, revision: str | None = None) -> str | None:
    """The commit on the hub that a model comes from. Refuses a model that is not there."""
    is_named = isinstance(source, str | os.PathLike)
    if revision is not None and (not is_named or os.path.isdir(str(source))):
        raise ValueError("a revision applies to a hub id, not to a folder or a loaded model")
    if not isinstance(source, str | os.PathLike):
        return getattr(unwrap(source).config, "_commit_hash", None)
    name = os.fspath(source)
    config = "config.json" if base_of(name, revision) == name else _ADAPTER_CONFIG
    snapshot = Path(_optional_file(name, config, revision) or "").parent
    return snapshot.name if snapshot.parent.name == "snapshots" else None


def _optional_file(name: str, file: str, revision: str | None) -> str | None:
    """A model's file on this machine, fetched if it is on the hub; None if it has none."""
    if name.startswith((".", os.sep)) and not Path(name).is_dir():
        raise ValueError(f"cannot load the model {name}: there is no such folder")
    with _reading(f"the model {name}"):
        return cached_file(
            name,
            file,
            revision=revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )


def base_of(name: str, revision: str | None = None) -> str:
    """The model that an adapter was trained on, or else `name`. Refuses one that is not there."""
    adapter = _optional_file(name, _ADAPTER_CONFIG, revision)
    if adapter is None:
        if _optional_file(name, "config.json", revision) is None:
            where = "it" if revision is None else f"its revision {revision}"
            raise ValueError(f"cannot load the model {name}: no config.json was found for {where}")
        return name
    if _optional_file(name, "config.json", revision):  # a whole model, with an adapter beside it
        return name
    with _reading(f"the adapter {name}"):
        return os.fspath(json.loads(Path(adapter).read_bytes())["base_model_name_or_path"])


def _with_adapter(base: torch.nn.Module, name: str, revision: str | None) -> torch.nn.Module:
    """Merges the adapter into the weights where that changes nothing but the speed."""
    with needs_extra("adapters"):
        import peft

    with _reading(f"the adapter {name}"):
        adapted = peft.PeftModel.from_pretrained(base, name, revision=revision).eval()
    if entry_point(adapted) is adapted or getattr(base, "is_quantized", False):
        return adapted
    with _reading(f"the adapter {name}"):
        return adapted.merge_and_unload()


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except Exception as error:  # the hub client and each weight format raise their own types
        raise ValueError(f"cannot load {what}: {first_line(error)}") from error


def _load_tokenizer(source: str, model_name: str, loading: Loading) -> Tokenizer:
    with _reading(f"the tokenizer of {model_name}"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            source, trust_remote_code=loading.trust_remote_code, revision=loading.hub_revision
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"{model_name} has no tokenizer files")
    return tokenizer


def _auto_class_name(config: transformers.PreTrainedConfig) -> str:
    kind = type(config)
    if config.is_encoder_decoder:
        return "AutoModelForSeq2SeqLM"
    is_decoder = getattr(config, "is_decoder", False)
    if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING and not is_decoder:
        return "AutoModel"
    if kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return "AutoModelForImageTextToText"
    ships_its_own = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    if ships_its_own or kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return "AutoModelForCausalLM"
    return "AutoModel"


def _placement(device: str | None) -> str:
    if device is None and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        return f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    if device in (None, "auto"):
        return "auto" if torch.accelerator.is_available() else "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"cannot use device {device!r}: {first_line(error)}") from None
    return str(device)


def _load_model(name: str, loading: Loading, needs_head: bool) -> tuple[Model, torch.dtype]:
    """The model, and the dtype of its checkpoint."""
    placement = _placement(loading.device)
    default_dtype = "float32" if placement == "cpu" else "auto"
    dtype = dtype_name(loading.dtype or default_dtype)
    trust = loading.trust_remote_code
    with _reading(f"the model {name}"):
        config = transformers.AutoConfig.from_pretrained(
            name, trust_remote_code=trust, revision=loading.hub_revision
        )
        model, report = getattr(transformers, _auto_class_name(config)).from_pretrained(
            name,
            dtype=dtype,
            device_map=placement,
            trust_remote_code=trust,
            revision=loading.hub_revision,
            output_loading_info=True,
        )
    # transformers fills missing weights at random, which would give confident nonsense.
    unused = ("pooler",) if needs_head else ("pooler", "lm_head", "embed_out")
    missing = [key for key in report["missing_keys"] if not any(part in key for part in unused)]
    if missing:
        raise ValueError(f"the checkpoint {name} lacks {len(missing)} weights: {min(missing)}, ...")
    for name, weight in model.named_parameters():
        if name in report["missing_keys"]:  # or the fingerprint would differ on every load
            weight.detach().zero_()
    return model, config.dtype or torch.float32
