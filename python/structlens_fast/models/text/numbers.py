"""A stand-in for the tokenizer of a model that is given token ids alone."""

from __future__ import annotations

import tokenizers
import transformers

from structlens_fast.models.anatomy import text_config
from structlens_fast.models.types import Model, Tokenizer


def number_tokenizer(model: Model) -> Tokenizer:
    """It spells each token as its id. The special ones are those that the config names."""
    config = text_config(model)
    vocabulary = {str(id): id for id in range(config.vocab_size)}
    special = {}
    for name in ("bos_token", "eos_token", "pad_token"):
        spelled = str(getattr(config, f"{name}_id", None))
        if spelled in vocabulary:
            special[name] = spelled
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special)
