"""Accuracy by likelihood: the option with the highest log probability per character.

That is lm-eval's `acc_norm`. It needs no readable answer, and so suits small and pruned models.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from structlens_fast._sampling import draw
from structlens_fast.data.corpus import Corpus, answered
from structlens_fast.data.items import Question
from structlens_fast.evaluation.generation import summed_loss
from structlens_fast.evaluation.task import ItemScore, ScoringOptions, Task
from structlens_fast.models.batches import Batch
from structlens_fast.models.loading import Loaded
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.types import Ids, Windows

# Limits on a batch's tokens: those that need logits, and those in the cache.
_MOST_OPTION_TOKENS = 512
_MOST_CACHED_TOKENS = 4096


class _Asked(NamedTuple):
    """The tokens of a question, and those of each option as it stands after them."""

    start: Ids
    options: Windows

    @property
    def longest(self) -> int:
        return max(len(option) for option in self.options)


def _asked(prompt_tokenizer: PromptTokenizer, question: Question) -> _Asked:
    lines = [question.context, f"Question: {question.text}", "Answer:"]
    rendered = prompt_tokenizer.render("\n".join(line for line in lines if line))
    space = "" if rendered.is_chat else " "
    options = [prompt_tokenizer.continuation(rendered.text, space + x) for x in question.options]
    if not all(question.options) or not all(options):
        raise ValueError(f"the question {question.text!r} has an empty option")
    return _Asked(prompt_tokenizer.encode_prompt(rendered), options)


def _within_limit(prompt_tokenizer: PromptTokenizer, item: _Asked, is_chat: bool) -> _Asked:
    cut = prompt_tokenizer.cut_span(item.start + max(item.options, key=len), is_chat)
    if cut.stop >= len(item.start):
        raise ValueError(f"an option leaves no room in {prompt_tokenizer.limit:,} tokens")
    return item._replace(start=item.start[: cut.start] + item.start[cut.stop :])


def _batches(items: list[_Asked]) -> list[Batch]:
    """Group questions whose starts are equally long, and whose options are nearly so."""
    batches: list[Batch] = []
    rows = 0
    for index in sorted(
        range(len(items)), key=lambda at: (len(items[at].start), items[at].longest)
    ):
        item = items[index]
        rows += len(item.options)
        is_alike = bool(batches) and len(items[batches[-1][0]].start) == len(item.start)
        has_room = rows * item.longest <= _MOST_OPTION_TOKENS
        if is_alike and has_room and rows * len(item.start) <= _MOST_CACHED_TOKENS:
            batches[-1].append(index)
        else:
            batches.append([index])
            rows = len(item.options)
    return batches


def _option_losses(predictor: Predictor, items: list[_Asked]) -> list[list[float]]:
    """Return each option's summed loss. Each start is read once, if the model's cache allows."""
    longest = max(item.longest for item in items)
    parents = [row for row, item in enumerate(items) for _ in item.options]
    options = [option for item in items for option in item.options]
    step = predictor.read([item.start for item in items], 1, keep=longest > 1)
    losses = [
        summed_loss(step.logits[row], option[:1])
        for row, option in zip(parents, options, strict=True)
    ]
    longer = [at for at, option in enumerate(options) if len(option) > 1]
    if longer:
        # No option reads its own last token, and later tokens change no earlier prediction.
        padded = [(options[at] + [0] * longest)[: longest - 1] for at in longer]
        step = predictor.extend(predictor.branch(step, [parents[at] for at in longer]), padded)
        for at, logits in zip(longer, step.logits, strict=True):
            losses[at] += summed_loss(logits[: len(options[at]) - 1], options[at][1:])
    remaining = iter(losses)
    return [[next(remaining) for _ in item.options] for item in items]


def likelihood_task(loaded: Loaded, corpus: Corpus, scoring_options: ScoringOptions) -> Task:
    prompt_tokenizer = PromptTokenizer.of(
        loaded, scoring_options.prompt_options.answering_at_once()
    )
    questions = draw(answered(corpus).items, scoring_options.samples, scoring_options.seed)
    whole = [_asked(prompt_tokenizer, question) for question in questions]
    prompt_tokenizer.notice_lost_starts([x.start + max(x.options, key=len) for x in whole])
    items = [_within_limit(prompt_tokenizer, item, scoring_options.chat) for item in whole]

    def score(batch: Batch) -> list[ItemScore]:
        scores = []
        found = _option_losses(loaded.predictor, [items[index] for index in batch])
        for index, losses in zip(batch, found, strict=True):
            question = questions[index]
            picked = int(np.argmin(np.divide(losses, [len(x) for x in question.options])))
            measures = {"accuracy": picked == question.answer, "picked": picked}
            tokens = len(items[index].options[question.answer])
            scores.append(ItemScore(losses[question.answer], tokens, measures))
        return scores

    # The answers belong to the inputs, so that a run with other ones does not resume this.
    inputs = [(*item, question.answer) for item, question in zip(items, questions, strict=True)]
    passages = [question.passage_key for question in questions]
    return Task(inputs, _batches(items), score, (), passages, corpus.origins_of(questions))
