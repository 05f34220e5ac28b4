"""ROUGE-L of the greedy summary, and perplexity of the reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from structlens_fast._sampling import draw
from structlens_fast.data.corpus import Corpus
from structlens_fast.data.items import Summary, is_chinese
from structlens_fast.data.prompts import summary_prompt
from structlens_fast.feedback import notice
from structlens_fast.models.loading import Loaded
from structlens_fast.models.scoring import greedy, total_loss
from structlens_fast.models.text.encoder import Encoder
from structlens_fast.models.text.readable import decode
from structlens_fast.models.types import Ids
from structlens_fast.studies.scoring.rouge import rouge_l, words
from structlens_fast.studies.scoring.task import ItemScore, Protocol, Task

_THOUGHT_OPENS = "<think>"
_THOUGHT_CLOSES = "</think>"


class _Input(NamedTuple):
    prompt: Ids
    reference: Ids


def _inputs(encoder: Encoder, items: Sequence[Summary], new_tokens: int) -> list[_Input]:
    room = None if encoder.limit is None else encoder.limit - new_tokens
    if room is not None and room < 2:
        raise ValueError(
            f"max_new_tokens, {new_tokens}, leaves no room for a document in {encoder.limit} tokens"
        )
    inputs = []
    cut = 0
    for item in items:
        rendered = encoder.render(summary_prompt(item))
        prompt = encoder.opening(rendered)
        if room is not None and len(prompt) > room:
            half = room // 2  # both ends hold instructions
            prompt = prompt[:half] + prompt[-half:]
            cut += 1
        gap = "" if rendered.is_chat or is_chinese(item.document) else " "
        reference = encoder.continuation(rendered.text, gap + item.references[0])
        inputs.append(_Input(prompt, reference[:new_tokens]))
    if cut:
        notice(f"{cut} of {len(items)} documents lost their middle to fit {encoder.limit:,} tokens")
    return inputs


def _after_any_thought(encoder: Encoder, written: Ids) -> Ids:
    """Nothing, if the model did not finish thinking."""
    text = decode(encoder.tokenizer, written)
    if _THOUGHT_CLOSES in text:
        return encoder.bare(text.rpartition(_THOUGHT_CLOSES)[2])
    return [] if text.lstrip().startswith(_THOUGHT_OPENS) else written


def summary_task(loaded: Loaded, corpus: Corpus, protocol: Protocol) -> Task:
    rouge_l("", ["a"])  # a missing extra should not wait for the first summary
    predictor = loaded.predictor
    items = draw(corpus.items, protocol.samples, protocol.seed)
    new_tokens = protocol.max_new_tokens
    encoder = Encoder.of(loaded, protocol.wording.answering_at_once())
    inputs = _inputs(encoder, items, new_tokens)

    def score(index: int) -> ItemScore:
        prompt, reference = inputs[index]
        start = predictor.read([prompt], 1, keep=True)
        written = [choice.token for choice in greedy(predictor, start, new_tokens)]
        summary = decode(loaded.tokenizer, _after_any_thought(encoder, written), skip_special=True)
        references = items[index].references
        can_be_compared = words(summary) and any(words(reference) for reference in references)
        return ItemScore(
            loss=total_loss(predictor, prompt + reference, scored=len(reference)),
            tokens=len(reference),
            measures={"rouge_l": rouge_l(summary, references)},
            unreadable=None if can_be_compared else decode(loaded.tokenizer, written),
        )

    return Task.item_by_item(inputs, score)
