"""Perplexity on windows of running text."""

from __future__ import annotations

from structlens_fast._sampling import draw
from structlens_fast.data.corpus import Corpus
from structlens_fast.models.loading import Loaded
from structlens_fast.models.scoring import total_loss
from structlens_fast.models.text.encoder import Encoder
from structlens_fast.models.text.windows import all_windows
from structlens_fast.studies.scoring.task import Protocol, Task

DEFAULT_WINDOW = 512


def text_task(loaded: Loaded, corpus: Corpus, protocol: Protocol) -> Task:
    encoder = Encoder.of(loaded, max_tokens=protocol.max_tokens or DEFAULT_WINDOW)
    windows = draw(all_windows(encoder, corpus.items), protocol.samples, protocol.seed)
    if not windows:
        raise ValueError(f"{corpus.name} is too short: it has fewer than two tokens")

    def score(index: int) -> dict[str, float]:
        return {"loss": total_loss(loaded.model, windows[index]), "tokens": len(windows[index]) - 1}

    return Task(windows, score)
