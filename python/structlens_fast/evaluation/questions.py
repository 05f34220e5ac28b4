"""Accuracy and perplexity on multiple-choice questions."""

from __future__ import annotations

import re
from typing import NamedTuple

from structlens_fast.data.corpus import Corpus, answered
from structlens_fast.data.prompts import FewShot, few_shot_prompts
from structlens_fast.evaluation.generation import PrefixReader, greedy, summed_loss
from structlens_fast.evaluation.task import ItemScore, ScoringOptions, Task
from structlens_fast.models.loading import Loaded
from structlens_fast.models.text.readable import decode
from structlens_fast.models.text.tokenizer import PromptTokenizer, common_start
from structlens_fast.models.types import Ids

# A label may come after spaces, brackets or markup, and after the word that the prompt ends in.
_LABEL = re.compile(r"[\W_]*(?:Answer[\W_]+)?([A-Z])(?![A-Za-z])")
_MAY_LEAD_TO_A_LABEL = re.compile(r"[\W_]*(?:Answer[\W_]*)?")
_MOST_ANSWER_TOKENS = 8


class _Solved(NamedTuple):
    """A prompt followed by its right label, and where its question and that label begin."""

    ids: Ids
    question_start: int
    label_start: int
    label: str

    def without(self, span: slice) -> _Solved:
        def moved(position: int) -> int:
            # Token 0 has nothing to be predicted from, and what stays before the cut is not scored.
            return max(position - (span.stop - span.start), span.start, 1)

        ids = self.ids[: span.start] + self.ids[span.stop :]
        return _Solved(ids, moved(self.question_start), moved(self.label_start), self.label)


def _solve(prompt_tokenizer: PromptTokenizer, prompt: FewShot) -> _Solved:
    label = prompt.question.answer_label
    rendered = prompt_tokenizer.render(prompt.text)
    shots = rendered[: max(rendered.text.rfind(prompt.asked), 0)]
    ids = prompt_tokenizer.encode_prompt(rendered + (label if rendered.is_chat else f" {label}"))
    question_start = common_start(prompt_tokenizer.encode_prompt(shots), ids)
    label_start = common_start(prompt_tokenizer.encode_prompt(rendered), ids)
    return _Solved(ids, question_start, label_start, label)


def _written_answer(loaded: Loaded, reader: PrefixReader, item: _Solved, first: int) -> str:
    """Generate greedily from the token `first`, until the text has a label or cannot get one."""
    text = decode(loaded.tokenizer, [first])
    if not _MAY_LEAD_TO_A_LABEL.fullmatch(text):
        return text
    written = [first]
    prompt = [*item.ids[: item.label_start], first]
    start = reader.read(prompt, shared=item.question_start - 1)
    for choice in greedy(loaded.predictor, start, _MOST_ANSWER_TOKENS):
        written.append(choice.token)
        text = decode(loaded.tokenizer, written)
        if not _MAY_LEAD_TO_A_LABEL.fullmatch(text):
            break
    return text


def question_task(loaded: Loaded, corpus: Corpus, scoring_options: ScoringOptions) -> Task:
    prompt_tokenizer = PromptTokenizer.of(
        loaded, scoring_options.prompt_options.answering_at_once()
    )
    prompts = few_shot_prompts(
        answered(corpus), scoring_options.shot_count, scoring_options.samples, scoring_options.seed
    )
    whole = [_solve(prompt_tokenizer, prompt) for prompt in prompts]
    prompt_tokenizer.notice_lost_starts([solved.ids for solved in whole])
    items = [
        solved.without(prompt_tokenizer.cut_span(solved.ids, scoring_options.chat))
        for solved in whole
    ]
    reader = PrefixReader(loaded.predictor)

    def score(index: int) -> ItemScore:
        item = items[index]
        targets = item.ids[item.question_start :]
        # Row r predicts token question_start + r.
        logits = reader.read(item.ids, shared=item.question_start - 1).logits[0, :-1]
        loss = summed_loss(logits, targets)
        picks = logits[item.label_start - item.question_start :].argmax(-1).tolist()
        if picks == item.ids[item.label_start :]:
            return ItemScore(loss, len(targets), {"accuracy": True})
        written = _written_answer(loaded, reader, item, picks[0])
        label = _LABEL.match(written)
        if label is None or label[1] not in prompts[index].question.labels:
            return ItemScore(loss, len(targets), {"accuracy": False}, unreadable=written)
        return ItemScore(loss, len(targets), {"accuracy": label[1] == item.label})

    passages = [prompt.question.passage_key for prompt in prompts]
    origins = corpus.origins_of([prompt.question for prompt in prompts])
    return Task.item_by_item(items, score)._replace(passages=passages, origins=origins)
