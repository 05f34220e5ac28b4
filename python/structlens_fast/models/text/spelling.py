"""Where in a text each of its tokens lies."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from structlens_fast._types import Array, Integers
from structlens_fast.models.text.readable import running_pieces
from structlens_fast.models.text.words import Span
from structlens_fast.models.types import Ids, Tokenizer


@dataclass(frozen=True)
class Spelling:
    """A text, and the span of characters of each token."""

    text: str
    starts: Integers
    stops: Integers

    @classmethod
    def of_ids(cls, tokenizer: Tokenizer, ids: Ids) -> Spelling:
        """The text is what the ids decode to."""
        pieces = running_pieces(tokenizer, ids)
        lengths = np.array([len(piece) for piece in pieces], dtype=np.int64)
        stops = lengths.cumsum()
        return cls("".join(pieces), stops - lengths, stops)

    @classmethod
    def of_text(cls, tokenizer: Tokenizer, text: str) -> Spelling:
        """Without any added tokens."""
        if tokenizer.is_fast:
            found = tokenizer(
                text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )
            offsets = np.array(found["offset_mapping"], dtype=np.int64).reshape(-1, 2)
            return cls(text, np.maximum.accumulate(offsets[:, 0]), offsets[:, 1])
        ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        decoded = cls.of_ids(tokenizer, ids)
        if decoded.text != text:
            raise ValueError("this tokenizer does not say where its tokens lie in the text")
        return decoded

    def last_tokens(self, words: list[Span]) -> Integers:
        """Each word's last token; -1 for one that comes before all tokens."""
        return np.searchsorted(self.starts, [word.stop for word in words]).astype(np.int64) - 1

    def touching(self, span: Span) -> Array:
        """Which tokens spell a part of the span."""
        # Some tokenizers give a token of white space no characters of its own.
        is_inside = (self.starts > span.start) | (self.stops > span.start)
        return is_inside & (self.starts < span.stop)


def special_ids(tokenizer: Tokenizer) -> set[int]:
    """The tokens that mark structure. The unknown token stands for text, unless it is also such."""
    added = tokenizer.added_tokens_decoder
    ids = {*tokenizer.all_special_ids, *(id for id, token in added.items() if token.special)}
    if tokenizer.unk_token_id not in (tokenizer.bos_token_id, tokenizer.eos_token_id):
        ids.discard(tokenizer.unk_token_id)
    return ids
