"""Makes texts into samples that fit the limit: by cutting each, or by drawing windows."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from structlens_fast._checks import as_count
from structlens_fast._sampling import draw
from structlens_fast._types import Text
from structlens_fast.data.prompts import ShotsPrompt
from structlens_fast.feedback import notice
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.text.windows import all_windows
from structlens_fast.models.types import Ids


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

    def draw(self, encoder: Encoder, texts: Sequence[Text]) -> list[Ids]:
        if encoder.context is not None and self.window > encoder.context:
            raise ValueError(f"window must be at most the model's context, {encoder.context:,}")
        wording = dataclasses.replace(self.wording, max_tokens=self.window)
        windows = all_windows(dataclasses.replace(encoder, wording=wording), texts, complete=True)
        # A text's last window is short, and would not be comparable with the others.
        full = [ids for ids in windows if len(ids) == self.window]
        if not full:
            raise ValueError(f"no text fills a window of {self.window:,} tokens")
        if len(full) < self.samples:
            notice(f"the texts fill only {len(full):,} windows of {self.window:,} tokens")
        return draw(full, self.samples, self.seed)


def _encode(encoder: Encoder, text: Text) -> tuple[Ids, Ids]:
    """The text's ids, as far as they can matter, and the ids that close it."""
    rendered = encoder.render(text)
    start = rendered[: encoder.enough_characters(rendered)]
    return encoder.opening(start), encoder.closing(rendered)


def cut_texts(encoder: Encoder, texts: Sequence[Text]) -> list[Ids]:
    """A long text loses its end. A few-shot prompt ends in its question, so loses shots."""
    samples = []
    shortened = 0
    cut = 0
    for index, text in enumerate(texts):
        ids, closing = _encode(encoder, text)
        if isinstance(text, ShotsPrompt) and text.parts.shots and encoder.excess(ids + closing):
            shortened += 1
            for shorter in text.parts.with_fewer_shots():
                ids, closing = _encode(encoder, shorter)
                if not encoder.excess(ids + closing):
                    break
        excess = encoder.excess(ids + closing)
        if excess:
            cut += 1
            ids = ids[:-excess]
        if not ids:
            raise ValueError(f"text {index} gives no tokens")
        samples.append(ids + closing)

    if shortened:
        notice(f"{shortened} of {len(texts)} prompts lost shots to fit {encoder.limit:,} tokens")
    if cut:
        is_asked_for = encoder.limit == encoder.wording.max_tokens
        reason = "the limit asked for" if is_asked_for else "the model's context"
        notice(
            f"{cut} of {len(texts)} texts were cut to {encoder.limit:,} tokens, {reason}; "
            "--window draws samples from all of a long text"
        )
    distinct = len({tuple(ids) for ids in samples})
    if distinct < len(samples):
        notice(
            f"only {distinct} of the {len(samples)} samples differ, and identical samples agree "
            "with each other whatever the model does"
        )
    return samples
