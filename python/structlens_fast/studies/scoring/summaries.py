"""ROUGE-L of the greedy summary, and perplexity of the reference."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from structlens_fast._checks import as_count
from structlens_fast._sampling import draw
from structlens_fast.about import needs_extra
from structlens_fast.data.corpus import Corpus
from structlens_fast.data.items import Summary, is_chinese
from structlens_fast.data.prompts import summary_prompt
from structlens_fast.feedback import notice
from structlens_fast.models.loading import Loaded
from structlens_fast.models.scoring import greedy, step, total_loss
from structlens_fast.models.text.encoder import Encoder
from structlens_fast.models.text.readable import decode
from structlens_fast.models.types import Ids
from structlens_fast.studies.scoring.task import Protocol, Task


class _ChineseWords:
    """The scorer's own tokenizer drops everything that is not ASCII."""

    def tokenize(self, text: str) -> list[str]:
        with needs_extra("eval"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import jieba
        jieba.setLogLevel("WARNING")
        return [word.lower() for word in jieba.cut(text) if any(map(str.isalnum, word))]


def rouge_l(text: str, references: Sequence[str]) -> float:
    """ROUGE-L F1 against the closest reference, over words."""
    with needs_extra("eval"):
        from rouge_score import rouge_scorer, tokenizers

    words = _ChineseWords() if is_chinese(references[0]) else tokenizers.DefaultTokenizer()
    scorer = rouge_scorer.RougeScorer(["rougeL"], tokenizer=words)
    return max(scorer.score(reference, text)["rougeL"].fmeasure for reference in references)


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
        prompt = encoder.ids(encoder.render(summary_prompt(item)))
        if room is not None and len(prompt) > room:
            half = room // 2  # both ends hold instructions
            prompt = prompt[:half] + prompt[-half:]
            cut += 1
        gap = "" if encoder.chat or is_chinese(item.document) else " "
        inputs.append(_Input(prompt, encoder.bare(gap + item.references[0])[:new_tokens]))
    if cut:
        notice(f"{cut} of {len(items)} documents lost their middle to fit {encoder.limit:,} tokens")
    return inputs


def summary_task(loaded: Loaded, corpus: Corpus, protocol: Protocol) -> Task:
    rouge_l("", ["a"])  # a missing extra should not wait for the first summary
    model = loaded.model
    items = draw(corpus.items, protocol.samples, protocol.seed)
    new_tokens = as_count(protocol.max_new_tokens, "max_new_tokens")
    encoder = Encoder.of(loaded, chat=protocol.chat, max_tokens=protocol.max_tokens)
    inputs = _inputs(encoder, items, new_tokens)

    def score(index: int) -> dict[str, float]:
        prompt, reference = inputs[index]
        written = greedy(model, step(model, prompt, 1, keep=True), new_tokens).tokens
        summary = decode(loaded.tokenizer, written, skip_special=True)
        return {
            "loss": total_loss(model, prompt + reference, scored=len(reference)),
            "tokens": len(reference),
            "rouge_l": rouge_l(summary, items[index].references),
        }

    return Task(inputs, score)
