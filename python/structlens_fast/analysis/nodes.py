"""Which of a sample's tokens become the nodes of its trees."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike

from structlens_fast._arrays import as_array
from structlens_fast._checks import check_choice
from structlens_fast._types import Array, Integers, JsonObject
from structlens_fast.analysis.encoding import Encoded
from structlens_fast.data.prompts import ShotsPrompt
from structlens_fast.feedback import notice
from structlens_fast.models.comparison import BatchComparison, ComparisonOptions
from structlens_fast.models.text.offsets import Span, TokenOffsets, special_ids, word_spans
from structlens_fast.models.text.readable import readable_pieces
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.types import Ids, Tokenizer, Windows

#: Maps a sample's tokens, or its words, to a mask of those to keep.
Select: TypeAlias = Callable[[list[str]], ArrayLike]

SELECTIONS = ("all", "content", "last")
UNITS = ("token", "word")


@dataclass(frozen=True)
class Nodes:
    """The places in the model's input whose states count, and the words that end there, if any.

    Each word comes with the white space before it. `in_cka` masks the nodes that CKA covers, if
    those are not all.
    """

    positions: Integers
    words: list[str] | None = None
    in_cka: Array | None = None

    def where(self, mask: Array) -> Nodes:
        words = None if self.words is None else [self.words[i] for i in np.flatnonzero(mask)]
        return Nodes(self.positions[mask], words)

    @property
    def cka_count(self) -> int:
        return len(self.positions) if self.in_cka is None else int(self.in_cka.sum())


@dataclass(frozen=True)
class Selection:
    """The arguments `select` and `unit` of `analyze`."""

    select: str | Select | None = None
    unit: str = "token"

    def __post_init__(self) -> None:
        if self.select is not None and not callable(self.select):
            check_choice(self.select, SELECTIONS, "select")
        check_choice(self.unit, UNITS, "unit")

    @property
    def keeps_every_token(self) -> bool:
        return self.select in (None, "all") and self.unit == "token"

    def settings(self, metrics: Collection[str]) -> JsonObject:
        """Return the options to add to a run's settings."""
        settings: JsonObject = {"select": "function" if callable(self.select) else self.select}
        if self.select is None and "cka" not in metrics:  # in which alone the two differ
            settings["select"] = "all"
        if self.unit != "token":
            settings["unit"] = self.unit
        return settings

    def of_ids(self, ids: Ids, tokenizer: Tokenizer) -> Nodes:
        """Select among a row's tokens, where there is no text to find words or turns in."""
        return self.among(Nodes(np.arange(len(ids))), content_mask(ids, special_ids(tokenizer)))

    def nodes(self, prompt_tokenizer: PromptTokenizer, samples: list[Encoded]) -> list[Nodes]:
        special = list(special_ids(prompt_tokenizer.tokenizer))
        found = []
        for index, sample in enumerate(samples):
            try:
                found.append(self._nodes(prompt_tokenizer, sample, np.isin(sample.ids, special)))
            except ValueError as error:
                raise ValueError(f"text {index}: {error}") from error
        return found

    def _nodes(
        self, prompt_tokenizer: PromptTokenizer, sample: Encoded, is_special: Array
    ) -> Nodes:
        nodes = Nodes(np.arange(len(sample.ids)))
        if self.unit == "word":
            nodes = _words(prompt_tokenizer, sample)
            nodes = nodes.where(~is_special[nodes.positions])
        if self.select == "last":
            nodes = nodes.where(np.isin(nodes.positions, _last_part(prompt_tokenizer, sample)))
        labels = None
        if callable(self.select) and nodes.words is None:
            labels = readable_pieces(prompt_tokenizer.tokenizer, sample.ids)
        is_content = ~is_special & (np.arange(len(sample.ids)) > 0)
        return self.among(nodes, is_content, labels)

    def among(self, nodes: Nodes, is_content: Array, labels: list[str] | None = None) -> Nodes:
        """Select from `nodes`. `is_content` covers all positions. Words need no `labels`."""
        if callable(self.select):
            labels = labels or [word.lstrip() for word in nodes.words or ()]
            nodes = nodes.where(_checked_mask(self.select(labels), len(nodes.positions)))
        elif self.select == "content":
            nodes = nodes.where(is_content[nodes.positions])
        if len(nodes.positions) == 0:
            raise ValueError(f"the selection leaves none of its {len(is_content):,} tokens")
        return nodes if self.select == "all" else replace(nodes, in_cka=is_content[nodes.positions])


def content_mask(ids: Ids, special: Collection[int]) -> Array:
    """Mask the tokens that are neither `special` nor at position 0."""
    return ~np.isin(ids, list(special)) & (np.arange(len(ids)) > 0)


def token_selection(select: str | None) -> Selection:
    """Check the argument `select` of a function that reads windows or whole prompts."""
    if select is not None:
        check_choice(select, ("all", "content"), "select")
    return Selection(select)


def _checked_mask(given: ArrayLike, length: int) -> Array:
    mask = as_array(given, "the result of select")
    if mask.shape != (length,) or not np.isin(mask, (0, 1)).all():
        raise ValueError(f"select must return {length} booleans, one for each token that it gets")
    return mask.astype(bool)


def _token_offsets(prompt_tokenizer: PromptTokenizer, sample: Encoded) -> TokenOffsets:
    if sample.rendered is None:
        return TokenOffsets.of_ids(prompt_tokenizer.tokenizer, sample.ids[sample.own])
    return TokenOffsets.of_text(prompt_tokenizer.tokenizer, sample.rendered.text)


def _words(prompt_tokenizer: PromptTokenizer, sample: Encoded) -> Nodes:
    """Find the words that the model reads completely, without a chat template's own words."""
    offsets = _token_offsets(prompt_tokenizer, sample)
    parts = [Span(0, len(offsets.text))]
    if sample.messages is not None:
        parts = prompt_tokenizer.content_spans(sample.messages)
    spans = [
        Span(part.start + word.start, part.start + word.stop)
        for part in parts
        for word in word_spans(offsets.text[part.start : part.stop])
    ]
    positions = sample.own.start + offsets.last_tokens(spans)
    stops = [spans[0].start if spans else 0, *(span.stop for span in spans)]
    gaps = [offsets.text[stop : span.start] for stop, span in zip(stops, spans, strict=False)]
    pieces = [
        ("\n" if gap.strip() else gap) + offsets.text[start:stop]  # a template's text is a break
        for gap, (start, stop) in zip(gaps, spans, strict=True)
    ]
    words = Nodes(positions, pieces)
    is_read = positions < sample.own.stop
    has_tokens = offsets.have_tokens(spans)
    if not has_tokens[is_read].all():
        notice("the tokenizer gives some words no token, so the model never reads them")
    return words.where(is_read & (positions >= sample.own.start))


def _last_part(prompt_tokenizer: PromptTokenizer, sample: Encoded) -> Integers:
    """Find the tokens of the question that a few-shot prompt asks, or of a chat's last turn."""
    if sample.rendered is not None and isinstance(sample.text, ShotsPrompt):
        asked = sample.text.parts.asked.strip()
        start = sample.rendered.text.rfind(asked)
        if start < 0:
            raise ValueError("its question is cut off, or changed by the chat template")
        span = Span(start, start + len(asked))
    elif sample.messages is not None:
        span = prompt_tokenizer.content_spans(sample.messages)[-1]
    else:
        raise ValueError("select 'last' takes a few-shot prompt or a chat, and this is plain text")
    positions = sample.own.start + np.flatnonzero(
        _token_offsets(prompt_tokenizer, sample).touching(span)
    )
    return positions[positions < sample.own.stop]


def picker(batch: Windows, nodes: list[Nodes]) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a function that selects the nodes' states from a batch, padded on the right."""
    pairs = zip(batch, nodes, strict=True)
    if all(np.array_equal(each.positions, range(len(ids))) for ids, each in pairs):
        return lambda states: states
    columns = [torch.from_numpy(each.positions) for each in nodes]
    padded = torch.nn.utils.rnn.pad_sequence(columns, batch_first=True)[..., None]
    on_device = cache(padded.to)
    return lambda states: states.take_along_dim(on_device(states.device), dim=1)


class NodeComparison(BatchComparison):
    """Compares the layers of a `batch` on each row's `nodes` alone."""

    def __init__(
        self, method: ComparisonOptions, depth: int, batch: Windows, nodes: list[Nodes]
    ) -> None:
        super().__init__(
            method, depth, [len(x.positions) for x in nodes], [x.in_cka for x in nodes]
        )
        self.pick = picker(batch, nodes)

    def add_all_tokens(self, layer: int, states: torch.Tensor) -> None:
        """Add the next layer, from the states of all the batch's tokens."""
        self.add(layer, self.pick(states))
