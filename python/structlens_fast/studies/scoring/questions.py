"""Accuracy and perplexity on multiple-choice questions."""

from __future__ import annotations

from typing import NamedTuple

from structlens_fast.data.corpus import Corpus, answered
from structlens_fast.data.prompts import FewShot, few_shot_prompts
from structlens_fast.models.loading import Loaded
from structlens_fast.models.scoring import PrefixReader, summed_loss
from structlens_fast.models.text.encoder import Encoder, common_start
from structlens_fast.models.text.readable import decode
from structlens_fast.models.types import Ids
from structlens_fast.studies.scoring.task import Protocol, Task


class _Solved(NamedTuple):
    """A prompt followed by its right label, and where its question and that label begin."""

    ids: Ids
    question_start: int
    label_start: int
    label: str

    def without_first(self, count: int) -> _Solved:
        # Token 0 has nothing to be predicted from.
        question_start = max(self.question_start - count, 1)
        label_start = max(self.label_start - count, 1)
        return _Solved(self.ids[count:], question_start, label_start, self.label)


def _solve(encoder: Encoder, prompt: FewShot) -> _Solved:
    label = prompt.question.answer_label
    text = encoder.render(prompt.text)
    shots = text[: max(text.rfind(prompt.rest), 0)]
    ids = encoder.ids(text + label if encoder.chat else f"{text} {label}")
    question_start = common_start(encoder.ids(shots), ids)
    label_start = common_start(encoder.ids(text), ids)
    return _Solved(ids, question_start, label_start, label)


def question_task(loaded: Loaded, corpus: Corpus, protocol: Protocol) -> Task:
    encoder = Encoder.of(loaded, chat=protocol.chat, max_tokens=protocol.max_tokens)
    prompts = few_shot_prompts(answered(corpus), protocol.shots, protocol.samples, protocol.seed)
    whole = [_solve(encoder, prompt) for prompt in prompts]
    encoder.notice_lost_starts([solved.ids for solved in whole])
    items = [solved.without_first(encoder.excess(solved.ids)) for solved in whole]
    reader = PrefixReader(loaded.model)

    def score(index: int) -> dict[str, float]:
        ids, question_start, label_start, label = items[index]
        # Row r predicts token question_start + r.
        logits = reader.logits(ids, shared=question_start - 1)[:-1]
        picks = logits[label_start - question_start :].argmax(-1).tolist()
        first_pick = decode(loaded.tokenizer, picks[:1]).strip()
        return {
            "loss": summed_loss(logits, ids[question_start:]),
            "tokens": len(ids) - question_start,
            "accuracy": picks == ids[label_start:] or first_pick == label,
        }

    return Task(items, score)
