"""Gets a model and its tokenizer from a hub id, a folder or the caller."""

from __future__ import annotations

import copy
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

from structlens_fast.trees.inputs import check_choice, thread_count

DTYPES = ("float32", "bfloat16", "float16", "float64", "auto")


@dataclass(frozen=True)
class Loaded:
    """A model with its tokenizer. `stored_dtype` is the checkpoint's, whatever it runs in."""

    model: Any = field(repr=False)
    tokenizer: Any = field(repr=False)
    name: str
    stored_dtype: torch.dtype

    def identity(self) -> dict[str, Any]:
        """What results record of the model, so that a resumed run can tell if it changed."""
        digest = hashlib.sha256()
        for weight in self.model.parameters():
            if weight.is_floating_point() and not weight.is_meta:
                flat = weight.detach().reshape(-1)
                digest.update(flat[:: len(flat) // 61 + 1].float().cpu().numpy().tobytes())
        return {
            "model": self.name,
            "weights": digest.hexdigest()[:16],
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "device": self.model.device.type,
        }


def open_model(
    model: Any,
    tokenizer: Any = None,
    *,
    device: str | None = None,
    dtype: Any = None,
    trust_remote_code: bool = False,
    needs_head: bool = True,
) -> Loaded:
    """Loads `model` if it is a name or a folder. A loaded model is used where and as it is."""
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        model, stored = _load(name, device, dtype, trust_remote_code, needs_head)
        tokenizer = name if tokenizer is None else tokenizer
    elif not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise TypeError(f"model must be a hub id, a folder or a transformers model, not {model!r}")
    elif device is not None or dtype is not None:
        raise ValueError("device and dtype apply only when loading; move a loaded model yourself")
    elif tokenizer is None:
        raise ValueError("a loaded model needs its tokenizer: pass tokenizer=")
    else:
        name, stored = model.name_or_path or type(model).__name__, model.dtype
    if needs_head and not model.can_generate():
        raise ValueError(f"{name} cannot predict the next token, which this needs")
    if isinstance(tokenizer, str | os.PathLike):
        with _loading(f"the tokenizer of {name}"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                tokenizer, trust_remote_code=trust_remote_code
            )
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError(f"{name} has no tokenizer files")
    return Loaded(model, tokenizer, name, stored)


@contextmanager
def quietly() -> Iterator[None]:
    """Silences transformers' tables and bars."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except Exception as error:  # the hub client and each weight format raise their own types
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"cannot load {what}: {cause}") from error


def _auto_class(config: Any) -> Any:
    kind = type(config)
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", 0):
        return transformers.AutoModel
    if kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    remote = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    if remote or kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    return transformers.AutoModel


def _placement(device: str | None) -> str:
    if device is None and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        return f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    if device in (None, "auto"):
        return "auto" if torch.accelerator.is_available() else "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"cannot use device {device!r}: {str(error).splitlines()[0]}") from None
    return str(device)


def _load(name: str, device: Any, dtype: Any, trust: bool, needs_head: bool) -> tuple[Any, Any]:
    placement = _placement(device)
    dtype = str(dtype or ("float32" if placement == "cpu" else "auto")).removeprefix("torch.")
    check_choice(dtype, DTYPES, "dtype")
    if name.startswith((".", os.sep)) and not Path(name).is_dir():
        raise ValueError(f"cannot load the model {name}: there is no such folder")
    with _loading(f"the model {name}"):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust)
        stored = config.dtype or torch.float32
        model, report = _auto_class(config).from_pretrained(
            name,
            dtype=dtype,
            device_map=placement,
            trust_remote_code=trust,
            output_loading_info=True,
        )
    # transformers fills missing weights at random, which would give confident nonsense.
    unused = ("pooler",) if needs_head else ("pooler", "lm_head", "embed_out")
    missing = [key for key in report["missing_keys"] if not any(part in key for part in unused)]
    if missing:
        raise ValueError(f"the checkpoint {name} lacks {len(missing)} weights: {min(missing)}, ...")
    return model, stored


@contextmanager
def evaluating(model: Any, threads: int | None = None) -> Iterator[None]:
    """No dropout and no gradients, and then the caller's settings again."""
    modes = [(module, module.training) for module in model.modules()]
    before = torch.get_num_threads()
    try:
        model.eval()
        if threads is not None:
            torch.set_num_threads(thread_count(threads))
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(before)
        for module, training in modes:
            module.training = training


def save_checkpoint(loaded: Loaded, folder: Path) -> None:
    """Saves in the checkpoint's own dtype, without converting the model in memory."""
    model, stored = loaded.model, loaded.stored_dtype
    weights = None
    quantised = getattr(model, "is_quantized", False)
    if stored != model.dtype and not quantised:
        converted: dict[int, torch.Tensor] = {}  # tied weights must stay one tensor
        weights = {
            name: converted.setdefault(id(w), w.detach().to(stored))
            if w.dtype == model.dtype
            else w
            for name, w in model.state_dict(keep_vars=True).items()
        }
    with quietly():
        # transformers cannot reverse the conversion by which it loaded quantised weights.
        model.save_pretrained(folder, state_dict=weights, save_original_format=not quantised)
        if weights is not None:
            config = copy.deepcopy(model.config)
            for part in (config, *(getattr(config, name) for name in config.sub_configs)):
                if part is not None:
                    part.dtype = stored
            config.save_pretrained(folder)
        loaded.tokenizer.save_pretrained(folder)
