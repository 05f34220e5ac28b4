"""Perplexity on windows of running text, and on the replies in chats."""

from __future__ import annotations

from structlens_fast._sampling import draw
from structlens_fast.data.corpus import Corpus
from structlens_fast.feedback import notice
from structlens_fast.models.generation import summed_loss, total_losses
from structlens_fast.models.loading import Loaded
from structlens_fast.models.text.tokenizer import PromptOptions, PromptTokenizer
from structlens_fast.models.text.windows import all_windows
from structlens_fast.runs.batches import Batch, window_batches
from structlens_fast.studies.scoring.probes import ProbeItem
from structlens_fast.studies.scoring.task import (
    ItemScore,
    ScoringOptions,
    Task,
    item_logits,
    targets_of,
)

DEFAULT_WINDOW = 512


def text_task(loaded: Loaded, corpus: Corpus, scoring_options: ScoringOptions) -> Task:
    prompt_tokenizer = PromptTokenizer.of(
        loaded, PromptOptions(max_tokens=scoring_options.max_tokens or DEFAULT_WINDOW)
    )
    placed = [
        (ids, origin)
        for text, origin in zip(corpus.items, corpus.origins_of(corpus.items), strict=True)
        for ids in all_windows(prompt_tokenizer, [text])
    ]
    drawn = draw(placed, scoring_options.samples, scoring_options.seed)
    windows = [ids for ids, _ in drawn]
    if not windows:
        raise ValueError(f"{corpus.name} is too short: it has fewer than two tokens")
    # The first token has nothing to be predicted from, and a prefix is not the text's own.
    unscored = max(len(prompt_tokenizer.prefix), 1)

    def score(batch: Batch) -> list[ItemScore]:
        rows = [windows[index] for index in batch]
        tokens = len(rows[0]) - unscored
        return [ItemScore(loss, tokens) for loss in total_losses(loaded.predictor, rows, tokens)]

    predicted = [ProbeItem(ids, list(range(unscored, len(ids)))) for ids in windows]
    origins = [origin for _, origin in drawn]
    return Task(windows, window_batches(loaded.model, windows), score, predicted, origins=origins)


def chat_task(loaded: Loaded, corpus: Corpus, scoring_options: ScoringOptions) -> Task:
    """Score the replies in chats. A long chat loses its end, since replies need their start."""
    prompt_tokenizer = PromptTokenizer.of(loaded, scoring_options.prompt_options)
    chats = draw(corpus.items, scoring_options.samples, scoring_options.seed)
    inputs: list[ProbeItem] = []
    scored_chats = []
    cut = 0
    for chat in chats:
        whole = prompt_tokenizer.encode_prompt(prompt_tokenizer.render(chat.messages))
        ids = whole[: prompt_tokenizer.limit]
        if len(ids) < len(whole):
            cut += 1
        spans = prompt_tokenizer.reply_spans(chat.messages)
        scored = [at for span in spans for at in range(len(ids))[span] if at > 0]
        if scored:
            inputs.append(ProbeItem(ids, scored))
            scored_chats.append(chat)
    if not inputs:
        raise ValueError(f"no chat in {corpus.name} has a reply to score within the token limit")
    if cut:
        notice(
            f"{cut} of {len(chats)} chats lost their end to fit {prompt_tokenizer.limit:,} tokens"
        )
    if len(inputs) < len(chats):
        notice(f"{len(chats) - len(inputs)} of {len(chats)} chats have no reply to score")

    def score(index: int) -> ItemScore:
        item = inputs[index]
        loss = summed_loss(item_logits(loaded.predictor, item), targets_of(item))
        return ItemScore(loss, len(item.scored))

    return Task.item_by_item(inputs, score)._replace(
        predicted=inputs, origins=corpus.origins_of(scored_chats)
    )
