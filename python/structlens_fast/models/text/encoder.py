"""The one place that turns text into ids. It knows the tokenizer's special tokens and template."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from structlens_fast._checks import as_count
from structlens_fast._types import JsonObject, Messages, Text
from structlens_fast.feedback import first_line, notice
from structlens_fast.models.anatomy import context_length
from structlens_fast.models.loading import Loaded
from structlens_fast.models.text.words import Span
from structlens_fast.models.types import Ids, Tokenizer

# No token is this long, so text beyond so many characters per token need not be tokenised.
_MOST_CHARACTERS_PER_TOKEN = 100
_SPARE_CHARACTERS = 1000
# Some templates print today's date, which would change a run's inputs overnight.
TEMPLATE_DATE = datetime.datetime(2024, 7, 26)
_PLACEHOLDER = "\ue000"  # a character that no text starts or ends with


def _with_fixed_date(template: str) -> str:
    """Puts a macro in place of the clock. A template's variables can only be plain data."""
    if "strftime_now" not in template:
        return template
    values = {f"%{code}": TEMPLATE_DATE.strftime(f"%{code}") for code in "aAbBdFHIjmMpSTyY"}
    values |= {"%-d": str(TEMPLATE_DATE.day), "%-m": str(TEMPLATE_DATE.month)}
    filters = "".join(f"|replace('{code}', '{value}')" for code, value in values.items())
    return "{% macro strftime_now(f) %}{{ f" + filters + " }}{% endmacro %}\n" + template


@dataclass(frozen=True)
class Wording:
    """How texts are put to a model. The fields are the arguments of `analyze`."""

    chat: bool = False
    chat_options: Mapping[str, object] | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.max_tokens is not None:
            as_count(self.max_tokens, "max_tokens")

    def answering_at_once(self) -> Wording:
        """For scoring an answer: a thinking template is told not to think, unless asked to."""
        options = {"enable_thinking": False, **(self.chat_options or {})}
        return Wording(self.chat, options, self.max_tokens)

    def settings(self) -> JsonObject:
        """The options that a manifest records beside the older ones."""
        return {"chat_options": dict(self.chat_options)} if self.chat_options else {}


@dataclass(frozen=True)
class Rendered:
    """The characters that a model reads. A chat template writes its own special tokens."""

    text: str
    is_chat: bool

    def __add__(self, more: str) -> Rendered:
        return Rendered(self.text + more, self.is_chat)

    def __getitem__(self, part: slice) -> Rendered:
        return Rendered(self.text[part], self.is_chat)


@dataclass(frozen=True)
class Encoder:
    """A tokenizer, the wording of one run, and the model's `context` length."""

    tokenizer: Tokenizer
    wording: Wording = field(default_factory=Wording)
    context: int | None = None

    @classmethod
    def of(cls, loaded: Loaded, wording: Wording) -> Encoder:
        return cls(loaded.tokenizer, wording, context_length(loaded.model))

    @property
    def limit(self) -> int | None:
        limits = [limit for limit in (self.wording.max_tokens, self.context) if limit is not None]
        return min(limits, default=None)

    def bare(self, text: str) -> Ids:
        """Without any added tokens."""
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    @cached_property
    def _added_tokens(self) -> tuple[Ids, Ids]:
        probe = self.bare("a")
        whole = list(self.tokenizer("a", verbose=False)["input_ids"])
        for start in range(len(whole) - len(probe) + 1):
            if whole[start : start + len(probe)] == probe:
                return whole[:start], whole[start + len(probe) :]
        raise ValueError("this tokenizer changes a text's own tokens when it adds its special ones")

    @property
    def prefix(self) -> Ids:
        """What the tokenizer puts before a text, such as BOS."""
        return self._added_tokens[0]

    @property
    def suffix(self) -> Ids:
        """What it puts after a whole text, such as EOS. A prompt must not end in it."""
        return self._added_tokens[1]

    def _apply_template(self, messages: Messages, for_reply: bool) -> str:
        if not getattr(self.tokenizer, "chat_template", None):
            raise ValueError("this model's tokenizer has no chat template")
        template = _with_fixed_date(self.tokenizer.get_chat_template())
        options: JsonObject = {"chat_template": template}
        options.update(self.wording.chat_options or {})
        try:
            text = self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=for_reply, **options
            )
        except Exception as error:  # a template may raise anything
            raise ValueError(f"the chat template refuses a chat: {first_line(error)}") from error
        return str(text)

    def messages(self, text: Text) -> Messages | None:
        """The chat that the model reads for a text, if it reads one."""
        if not isinstance(text, str):
            return text
        return [{"role": "user", "content": text}] if self.wording.chat else None

    def render(self, text: Text) -> Rendered:
        """A chat that ends with the user's turn ends where the assistant's reply begins."""
        chat = self.messages(text)
        if chat is None:
            return Rendered(str(text), is_chat=False)
        for_reply = chat[-1]["role"] != "assistant"
        return Rendered(self._apply_template(chat, for_reply), is_chat=True)

    def content_spans(self, chat: Messages) -> list[Span]:
        """Where each message's own text lies in the rendered chat."""
        rendered = self.render(chat).text
        spans = []
        for turn, message in enumerate(chat):
            # It is what changes when it is swapped for another.
            other = [*chat[:turn], {**message, "content": _PLACEHOLDER}, *chat[turn + 1 :]]
            swapped = self.render(other).text
            start = common_start(rendered, swapped)
            stop = len(rendered) - common_start(rendered[::-1], swapped[::-1])
            spans.append(Span(start, max(start, stop)))
        return spans

    def reply_spans(self, chat: Messages) -> list[slice]:
        """Which of the chat's ids spell the assistant's replies."""
        rendered = self.render(chat).text
        ids = self.bare(rendered)
        spans = []
        for message, span in zip(chat, self.content_spans(chat), strict=True):
            if message["role"] == "assistant" and message["content"].strip():
                first, last = (common_start(self.bare(rendered[:at]), ids) for at in span)
                spans.append(slice(first, last))
        return spans

    def opening(self, rendered: Rendered) -> Ids:
        """For a text to be continued: with the prefix, and without the suffix."""
        ids = self.bare(rendered.text)
        return ids if rendered.is_chat else self.prefix + ids

    def closing(self, rendered: Rendered) -> Ids:
        """What follows `opening` in a text that is complete."""
        return [] if rendered.is_chat else self.suffix

    def continuation(self, before: str, text: str) -> Ids:
        """The ids of `text` after `before`. Tokenised alone, it might gain a leading space."""
        tail = before[-_SPARE_CHARACTERS:]
        earlier = self.bare(tail)
        together = self.bare(tail + text)
        return together[len(earlier) :] if together[: len(earlier)] == earlier else self.bare(text)

    def enough_characters(self, rendered: Rendered) -> int:
        """How much of a text can fill the limit."""
        if self.limit is None:
            return len(rendered.text)
        return min(len(rendered.text), self.limit * _MOST_CHARACTERS_PER_TOKEN + _SPARE_CHARACTERS)

    def excess(self, ids: Ids) -> int:
        """The number of tokens past the limit."""
        return 0 if self.limit is None else max(len(ids) - self.limit, 0)

    @cached_property
    def _template_start(self) -> Ids:
        a, b = (self.opening(self.render([{"role": "user", "content": text}])) for text in "ab")
        return a[: common_start(a, b)]

    def cut_span(self, ids: Ids, is_chat: bool) -> slice:
        """The part of a long prompt that is left out: its start, but for BOS and the like.

        A chat also keeps its template's opening, if that leaves half the room.
        """
        excess = self.excess(ids)
        if not excess or self.limit is None:
            return slice(0, 0)
        kept = common_start(self.prefix, ids)
        if is_chat:
            opening = common_start(self._template_start, ids)
            starts_special = ids[0] in self.tokenizer.all_special_ids
            kept = opening if opening <= self.limit // 2 else max(kept, 1 if starts_special else 0)
        if kept >= self.limit:
            raise ValueError(f"a limit of {self.limit} tokens leaves no room beside special ones")
        return slice(kept, kept + excess)

    def prompts(self, prompts: Sequence[Rendered], *, complete: bool = False) -> list[Ids]:
        """Prompts that fit the limit. `complete` is for an encoder, which takes the suffix too."""
        whole = []
        for prompt in prompts:
            enough = self.enough_characters(prompt)
            if len(prompt.text) > enough + _SPARE_CHARACTERS:
                prompt = prompt[:_SPARE_CHARACTERS] + prompt.text[-enough:]
            whole.append(self.opening(prompt) + (self.closing(prompt) if complete else []))
        self.notice_lost_starts(whole)
        for prompt, ids in zip(prompts, whole, strict=True):
            del ids[self.cut_span(ids, prompt.is_chat)]
        return whole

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


def common_start(a: Sequence[object], b: Sequence[object]) -> int:
    """The number of leading tokens, or characters, that two sequences share."""
    for index, (left, right) in enumerate(zip(a, b, strict=False)):
        if left != right:
            return index
    return min(len(a), len(b))
