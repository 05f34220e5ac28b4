"""Aliases for the types of transformers, so that other packages need not import it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

Model: TypeAlias = PreTrainedModel
Tokenizer: TypeAlias = PreTrainedTokenizerBase
#: A hub id, a folder, or the loaded object.
ModelSource: TypeAlias = str | os.PathLike[str] | Model
TokenizerSource: TypeAlias = str | os.PathLike[str] | Tokenizer
Dtype: TypeAlias = str | torch.dtype

Ids: TypeAlias = list[int]
#: The token ids of several texts, which may differ in length.
Windows: TypeAlias = Sequence[Ids]

#: What torch hands to a hook.
Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]
#: A block's output state. A few families put it first in a tuple.
BlockOutput: TypeAlias = torch.Tensor | tuple[Any, ...]
