"""Perplexity on windows of running text, and on the replies in chats."""

from __future__ import annotations

from structlens_fast._sampling import draw
from structlens_fast.data.corpus import Corpus
from structlens_fast.feedback import notice
from structlens_fast.models.loading import Loaded
from structlens_fast.models.scoring import summed_loss, total_losses
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.text.windows import all_windows
from structlens_fast.runs.batches import Batch, window_batches
from structlens_fast.studies.scoring.probes import Item
from structlens_fast.studies.scoring.task import ItemScore, Protocol, Task

DEFAULT_WINDOW = 512


def text_task(loaded: Loaded, corpus: Corpus, protocol: Protocol) -> Task:
    encoder = Encoder.of(loaded, Wording(max_tokens=protocol.max_tokens or DEFAULT_WINDOW))
    windows = draw(all_windows(encoder, corpus.items), protocol.samples, protocol.seed)
    if not windows:
        raise ValueError(f"{corpus.name} is too short: it has fewer than two tokens")
    # The first token has nothing to be predicted from, and a prefix is not the text's own.
    unscored = max(len(encoder.prefix), 1)

    def score(batch: Batch) -> list[ItemScore]:
        rows = [windows[index] for index in batch]
        tokens = len(rows[0]) - unscored
        return [ItemScore(loss, tokens) for loss in total_losses(loaded.predictor, rows, tokens)]

    predicted = [Item(ids, list(range(unscored, len(ids)))) for ids in windows]
    return Task(windows, window_batches(loaded.model, windows), score, predicted)


def chat_task(loaded: Loaded, corpus: Corpus, protocol: Protocol) -> Task:
    """A long chat loses its end, since each reply needs all that came before it."""
    encoder = Encoder.of(loaded, protocol.wording)
    chats = draw(corpus.items, protocol.samples, protocol.seed)
    inputs: list[Item] = []
    cut = 0
    for chat in chats:
        whole = encoder.opening(encoder.render(chat.messages))
        ids = whole[: encoder.limit]
        if len(ids) < len(whole):
            cut += 1
        spans = encoder.reply_spans(chat.messages)
        scored = [at for span in spans for at in range(len(ids))[span] if at > 0]
        if scored:
            inputs.append(Item(ids, scored))
    if not inputs:
        raise ValueError(f"no chat in {corpus.name} has a reply to score within the token limit")
    if cut:
        notice(f"{cut} of {len(chats)} chats lost their end to fit {encoder.limit:,} tokens")
    if len(inputs) < len(chats):
        notice(f"{len(chats) - len(inputs)} of {len(chats)} chats have no reply to score")

    def score(index: int) -> ItemScore:
        ids, scored = inputs[index]
        first_row = scored[0] - 1
        logits = loaded.predictor.read([ids], len(ids) - first_row).logits[0]
        rows = [at - 1 - first_row for at in scored]
        return ItemScore(summed_loss(logits[rows], [ids[at] for at in scored]), len(scored))

    return Task.item_by_item(inputs, score)._replace(predicted=inputs)
