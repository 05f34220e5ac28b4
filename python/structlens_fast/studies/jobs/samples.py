"""Makes texts into samples that fit the limit: by cutting each, or by drawing windows."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from structlens_fast._arrays import slices
from structlens_fast._checks import as_count
from structlens_fast._sampling import draw
from structlens_fast._types import Messages, Text
from structlens_fast.data.items import Origin
from structlens_fast.data.prompts import ShotsPrompt
from structlens_fast.data.texts import TokenIds
from structlens_fast.feedback import notice
from structlens_fast.models.text.encoder import Encoder, Rendered, Wording
from structlens_fast.models.text.windows import all_windows
from structlens_fast.models.types import Ids


@dataclass(frozen=True)
class Encoded:
    """One sample as the model reads it.

    Attributes
    ----------
    own : slice
        The ids that spell the text, without the special ones that were put around it.
    text, rendered, messages : optional
        The text as it was given, its characters that were tokenised, and its chat. A window has
        none of these, nor have ids that were given.
    source : list of int
        For a decoder, what the encoder reads.
    """

    ids: Ids
    origin: Origin
    own: slice
    text: Text | None = None
    rendered: Rendered | None = None
    messages: Messages | None = None
    source: Ids = field(default_factory=list)


def origin_of(text: Text | TokenIds, index: int) -> Origin:
    """A text that was not read from a file is known by its place in the list."""
    return getattr(text, "origin", None) or Origin("", str(index))


@dataclass(frozen=True)
class Windowing:
    """Up to `samples` windows of `window` tokens, which do not overlap."""

    window: int
    samples: int
    seed: int
    wording: Wording

    def __post_init__(self) -> None:
        as_count(self.window, "window", minimum=2)
        as_count(self.samples, "samples")
        if self.wording.chat or self.wording.max_tokens is not None:
            raise ValueError("window sets the samples itself, so leave out chat and max_tokens")

    def draw(self, encoder: Encoder, texts: Sequence[Text | TokenIds]) -> list[Encoded]:
        if encoder.context is not None and self.window > encoder.context:
            raise ValueError(f"window must be at most the model's context, {encoder.context:,}")
        wording = dataclasses.replace(self.wording, max_tokens=self.window)
        encoder = dataclasses.replace(encoder, wording=wording)
        full = []
        for index, text in enumerate(texts):
            source, name = origin_of(text, index)
            for number, ids in enumerate(self._windows(encoder, text)):
                # A text's last window is short, and would not be comparable with the others.
                if len(ids) == self.window:
                    origin = Origin(source, f"{name}, window {number}")
                    full.append(Encoded(ids, origin, slice(0, len(ids))))
        if not full:
            raise ValueError(f"no text fills a window of {self.window:,} tokens")
        if len(full) < self.samples:
            notice(f"the texts fill only {len(full):,} windows of {self.window:,} tokens")
        return draw(full, self.samples, self.seed)

    def _windows(self, encoder: Encoder, text: Text | TokenIds) -> list[Ids]:
        if isinstance(text, TokenIds):
            return [text.ids[run] for run in slices(len(text.ids), self.window)]
        return all_windows(encoder, [text], complete=True)


def _encode(encoder: Encoder, text: Text | TokenIds, origin: Origin) -> Encoded:
    """As far as the text can matter, which may be past the limit."""
    if isinstance(text, TokenIds):
        return Encoded(text.ids, origin, slice(0, len(text.ids)))
    rendered = encoder.render(text)
    start = rendered[: encoder.enough_characters(rendered)]
    opening = encoder.opening(start)
    own = slice(0 if rendered.is_chat else len(encoder.prefix), len(opening))
    ids = opening + encoder.closing(rendered)
    return Encoded(ids, origin, own, text, start, encoder.messages(text))


def _with_fewer_shots(encoder: Encoder, prompt: ShotsPrompt, origin: Origin) -> Encoded:
    for shorter in prompt.parts.with_fewer_shots():
        sample = _encode(encoder, shorter, origin)
        if not encoder.excess(sample.ids):
            break
    return dataclasses.replace(sample, text=prompt)


def cut_texts(encoder: Encoder, texts: Sequence[Text | TokenIds]) -> list[Encoded]:
    """A long text loses its end. A few-shot prompt ends in its question, so loses shots."""
    samples = []
    shortened = 0
    cut = 0
    for index, text in enumerate(texts):
        sample = _encode(encoder, text, origin_of(text, index))
        if isinstance(text, ShotsPrompt) and text.parts.shots and encoder.excess(sample.ids):
            shortened += 1
            sample = _with_fewer_shots(encoder, text, sample.origin)
        excess = encoder.excess(sample.ids)
        if excess:
            cut += 1
        stop = sample.own.stop - excess
        if stop <= 0:
            raise ValueError(f"text {index} gives no tokens")
        ids = sample.ids[:stop] + sample.ids[sample.own.stop :]
        samples.append(dataclasses.replace(sample, ids=ids, own=slice(sample.own.start, stop)))

    if shortened:
        notice(f"{shortened} of {len(texts)} prompts lost shots to fit {encoder.limit:,} tokens")
    if cut:
        is_asked_for = encoder.limit == encoder.wording.max_tokens
        reason = "the limit asked for" if is_asked_for else "the model's context"
        notice(
            f"{cut} of {len(texts)} texts were cut to {encoder.limit:,} tokens, {reason}; "
            "--window draws samples from all of a long text"
        )
    distinct = len({tuple(sample.ids) for sample in samples})
    if distinct < len(samples):
        notice(
            f"only {distinct} of the {len(samples)} samples differ, and identical samples agree "
            "with each other whatever the model does"
        )
    return samples


def for_decoder(target: Encoded, source: Encoded, start: int) -> Encoded:
    """As in training, the decoder reads its first token and then all of the target but the last."""
    ids = [start, *target.ids[:-1]]
    own = slice(target.own.start + 1, min(target.own.stop + 1, len(ids)))
    return dataclasses.replace(target, ids=ids, own=own, source=source.ids)
