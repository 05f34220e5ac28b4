"""The prompts of both papers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from structlens_fast.data.corpus import Corpus, sample
from structlens_fast.data.items import Question, Summary, is_chinese
from structlens_fast.feedback import notice
from structlens_fast.trees.inputs import as_count

ANSWER_CUE = "Answer:"


@dataclass(frozen=True)
class FewShot:
    """A question's prompt, cut where the part that it shares with others ends."""

    prefix: str
    rest: str
    question: Question

    @property
    def text(self) -> str:
        return self.prefix + self.rest


def _instruction(question: Question) -> str:
    subject = question.subject.replace("_", " ")
    if is_chinese(question.context + question.text):
        about = f"关于({subject})的" if subject else ""
        return f"以下是{about}单项选择题，请直接给出正确答案的选项。\n"
    *others, last = list(question.labels)
    letters = f"{', '.join(others)}{',' * (len(others) > 1)} or {last}"
    about = f" about {subject}" if subject else ""
    return (
        f"The following are multiple choice questions{about}. "
        f"Respond with either {letters} as your answer.\n"
    )


def _posed(question: Question, option: str, context: bool = True) -> str:
    options = map(option.format, question.labels, question.options)
    lines = [question.context if context else "", question.text, *options, ANSWER_CUE]
    return "\n".join(filter(None, lines))


def few_shot_prompts(corpus: Corpus, shots: int, samples: int | None, seed: int) -> list[FewShot]:
    """StructLens's appendix A, for a random `samples` of the questions.

    Shots come from the subject's dev split. Without one, they are drawn from the subject's own
    questions, and those are not asked.
    """
    as_count(shots, "shots", minimum=0)
    dev: dict[str, list[Question]] = defaultdict(list)
    own: dict[str, list[Question]] = defaultdict(list)
    for pool, questions in ((dev, corpus.examples), (own, corpus.items)):
        for question in questions:
            if question.answer is not None:
                pool[question.subject].append(question)
    examples, spent = {}, set()
    for subject in {question.subject for question in corpus.items}:
        examples[subject] = dev[subject][:shots]
        if not dev[subject] and (count := min(shots, len(own[subject]) // 2)):
            examples[subject] = sample(own[subject], count, seed)
            spent.update(examples[subject])
    if spent:
        notice(f"{corpus.name} has no dev split, so {len(spent)} of its questions serve as shots")
    if (fewest := min(map(len, examples.values()))) < shots:
        notice(f"{corpus.name} can spare only {fewest} of the {shots} shots")

    def prompt(question: Question) -> FewShot:
        solved = (
            f"{_posed(shot, '({}) {}')} {shot.labels[shot.answer or 0]}\n\n"
            for shot in examples[question.subject]
        )
        return FewShot(
            _instruction(question) + "".join(solved), _posed(question, "({}) {}"), question
        )

    asked = [question for question in corpus.items if question not in spent]
    return [prompt(question) for question in sample(asked, samples, seed)]


def single_letter_prompt(question: Question, context: bool) -> str:
    """The second paper's appendix B.1, up to "Answer:". Decoder-only models get " [" after it."""
    posed = _posed(question, "{}. {}", context or not question.context_optional)
    return f"Answer the question with a single letter like [A].\n{posed}"


def summary_prompt(item: Summary) -> tuple[str, str]:
    """What goes before and after the document: LongBench's prompts for VCSUM and Multi-News."""
    if is_chinese(item.document):
        return (
            "下面有一段会议记录，请你阅读后，写一段总结，总结会议的内容。\n会议记录：\n",
            "\n\n会议总结：",
        )
    return (
        "You are given several news passages. Write a one-page summary of all news.\n\nNews:\n",
        "\n\nNow, write a one-page summary of all the news.\n\nSummary:",
    )


def prompts_of(
    corpus: Corpus, *, shots: int = 5, samples: int | None = None, seed: int = 42
) -> list[str]:
    """What a model reads for a random `samples` of a corpus: its texts, or its items' prompts."""
    if corpus.kind == "questions":
        return [prompt.text for prompt in few_shot_prompts(corpus, shots, samples, seed)]
    items = sample(corpus.items, samples, seed)
    return items if corpus.kind == "texts" else [i.document.join(summary_prompt(i)) for i in items]
