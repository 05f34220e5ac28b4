"""Turns text into the ids that a model reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from structlens_fast._checks import as_count
from structlens_fast.feedback import notice
from structlens_fast.models.anatomy import context_length
from structlens_fast.models.loading import Loaded
from structlens_fast.models.text.readable import readable_pieces
from structlens_fast.models.types import Ids, Tokenizer

# No token is this long, so text beyond so many characters per token need not be tokenised.
_MOST_CHARACTERS_PER_TOKEN = 100
_SPARE_CHARACTERS = 1000


class Encoded(NamedTuple):
    """A text's ids, and the readable piece of it that each stands for."""

    ids: Ids
    pieces: list[str]


@dataclass(frozen=True)
class Encoder:
    """A tokenizer, with the choices of one run.

    Attributes
    ----------
    chat : bool
        Texts go in the chat template, as a user's turn.
    max_tokens, context : int, optional
        The limits that the caller and the model set.
    """

    tokenizer: Tokenizer
    chat: bool = False
    max_tokens: int | None = None
    context: int | None = None

    @classmethod
    def of(cls, loaded: Loaded, *, chat: bool = False, max_tokens: int | None = None) -> Encoder:
        if max_tokens is not None:
            max_tokens = as_count(max_tokens, "max_tokens")
        return cls(loaded.tokenizer, chat, max_tokens, context_length(loaded.model))

    @property
    def limit(self) -> int | None:
        limits = [limit for limit in (self.max_tokens, self.context) if limit is not None]
        return min(limits, default=None)

    def bare(self, text: str) -> Ids:
        """Without any special tokens."""
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def render(self, text: str) -> str:
        """The text that the model reads. In a chat, it ends where the assistant's reply begins."""
        if not self.chat:
            return text
        if not getattr(self.tokenizer, "chat_template", None):
            raise ValueError("this model's tokenizer has no chat template")
        turn = [{"role": "user", "content": text}]
        return str(
            self.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
        )

    def ids(self, rendered: str) -> Ids:
        """With the tokenizer's special tokens, unless the chat template has written them."""
        encoded = self.tokenizer(rendered, add_special_tokens=not self.chat, verbose=False)
        return list(encoded["input_ids"])

    def texts(self, texts: Sequence[str]) -> list[Encoded]:
        """Texts to analyse. A long one loses its end, with a notice."""
        limit = self.limit
        whole = [self._start_of(self.render(text)) for text in texts]
        for index, encoded in enumerate(whole):
            if not encoded.ids:
                raise ValueError(f"text {index} gives no tokens")
        cut = [encoded for encoded in whole if self.excess(encoded.ids)]
        if cut:
            reason = "the limit asked for" if limit == self.max_tokens else "the model's context"
            notice(f"{len(cut)} of {len(texts)} texts were cut to {limit:,} tokens, {reason}")
        return [Encoded(ids[:limit], pieces[:limit]) for ids, pieces in whole]

    def _start_of(self, rendered: str) -> Encoded:
        text = rendered[: self._enough_characters(rendered)]
        encoded = self.tokenizer(
            text,
            add_special_tokens=not self.chat,
            return_offsets_mapping=self.tokenizer.is_fast,
            verbose=False,
        )
        ids = list(encoded["input_ids"])
        offsets = encoded.get("offset_mapping") or []
        return Encoded(ids, readable_pieces(self.tokenizer, ids, text, offsets))

    def prompts(self, rendered: Sequence[str]) -> list[Ids]:
        """Prompts that the model is to continue. A long one loses its start, with a notice."""
        ends = [text[len(text) - self._enough_characters(text) :] for text in rendered]
        whole = [self.ids(text) for text in ends]
        self.notice_lost_starts(whole)
        return [ids[self.excess(ids) :] for ids in whole]

    def _enough_characters(self, text: str) -> int:
        if self.limit is None:
            return len(text)
        return min(len(text), self.limit * _MOST_CHARACTERS_PER_TOKEN + _SPARE_CHARACTERS)

    def excess(self, ids: Ids) -> int:
        """The number of tokens past the limit."""
        return 0 if self.limit is None else max(len(ids) - self.limit, 0)

    def notice_lost_starts(self, prompts: Sequence[Ids]) -> None:
        cut = len([ids for ids in prompts if self.excess(ids)])
        if cut:
            notice(f"{cut} of {len(prompts)} prompts lost their start to fit {self.limit:,} tokens")

    def labels(self, ending: str, labels: Sequence[str]) -> Ids:
        """Each label's token after a prompt with this `ending`, which decides how it is spelled."""
        before = self.bare(ending)
        found = []
        for label in labels:
            ids = self.bare(ending + label)
            adds_one_token = bool(ids) and ids[:-1] == before
            if not adds_one_token or ids[-1] == self.tokenizer.unk_token_id:
                place = f" after {ending!r}" if ending else ""
                raise ValueError(f"the label {label!r} is not one token{place} for this tokenizer")
            found.append(ids[-1])
        return found


def common_start(a: Ids, b: Ids) -> int:
    """The number of leading tokens that two lists share."""
    for index, (left, right) in enumerate(zip(a, b, strict=False)):
        if left != right:
            return index
    return min(len(a), len(b))
