"""Scores one model on one corpus, item by item: texts, questions or summaries."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from structlens_fast.about import needs_extra
from structlens_fast.data.corpus import Corpus, answered, sample
from structlens_fast.data.items import is_chinese
from structlens_fast.data.prompts import few_shot_prompts, summary_prompt
from structlens_fast.feedback import Progress, notice
from structlens_fast.models.loading import Loaded
from structlens_fast.models.scoring import PrefixReader, greedy, losses, step, total_loss
from structlens_fast.models.tokens import digest, in_chat, token_ids, token_limit, token_texts
from structlens_fast.models.windows import all_windows
from structlens_fast.storage.files import PathLike
from structlens_fast.storage.results_folder import Record, pack_json
from structlens_fast.studies.runner import run_batches
from structlens_fast.trees.inputs import as_count

TEXT_WINDOW = 512
#: What the model reads for each item, and the function that scores item i.
Task = tuple[list[Any], Callable[[int], dict[str, float]]]


@dataclass(frozen=True)
class Protocol:
    """The options that decide what a model is asked."""

    shots: int = 5
    samples: int | None = 200
    max_tokens: int | None = None
    max_new_tokens: int = 512
    chat: bool = False
    seed: int = 42


def _texts(loaded: Loaded, corpus: Corpus, protocol: Protocol) -> Task:
    length = token_limit(loaded.model, protocol.max_tokens or TEXT_WINDOW) or TEXT_WINDOW
    every = all_windows(loaded.tokenizer, corpus.items, length)
    if not every:
        raise ValueError(f"{corpus.name} is too short: it has fewer than two tokens")
    windows = sample(every, protocol.samples, protocol.seed)
    return windows, lambda i: {
        "loss": total_loss(loaded.model, windows[i]),
        "tokens": len(windows[i]) - 1,
    }


def _shared(a: list[int], b: list[int]) -> int:
    """The length of the common start."""
    return next(
        (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )


def _questions(loaded: Loaded, corpus: Corpus, protocol: Protocol) -> Task:
    tokenizer, limit = loaded.tokenizer, token_limit(loaded.model, protocol.max_tokens)
    prompts = few_shot_prompts(answered(corpus), protocol.shots, protocol.samples, protocol.seed)
    inputs, cut = [], 0
    for prompt in prompts:
        label = prompt.question.labels[prompt.question.answer or 0]
        text = in_chat(tokenizer, prompt.text) if protocol.chat else prompt.text
        before = text[: max(text.rfind(prompt.rest), 0)]
        shots, asked, solved = (
            token_ids(tokenizer, part, special=not protocol.chat)
            for part in (before, text, text + " " * (not protocol.chat) + label)
        )
        excess = max(len(solved) - (limit or len(solved)), 0)  # the start goes, the question stays
        cut += excess > 0
        start, answer = (max(_shared(ids, solved) - excess, 1) for ids in (shots, asked))
        inputs.append((solved[excess:], start, answer, label))
    if cut:
        notice(f"{cut} of {len(inputs)} prompts lost their start to fit {limit:,} tokens")
    reader = PrefixReader(loaded.model)

    def score(index: int) -> dict[str, float]:
        ids, start, answer, label = inputs[index]
        logits = reader.logits(ids, start - 1)[:-1]  # row r predicts token start + r
        picks = logits[answer - start :].argmax(-1).tolist()
        right = picks == ids[answer:] or token_texts(tokenizer, picks[:1])[0].strip() == label
        loss = float(losses(logits, ids[start:]).double().sum())
        return {"loss": loss, "tokens": len(ids) - start, "accuracy": right}

    return inputs, score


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


def _summaries(loaded: Loaded, corpus: Corpus, protocol: Protocol) -> Task:
    rouge_l("", ["a"])  # a missing extra should not wait for the first summary
    model, tokenizer = loaded.model, loaded.tokenizer
    items, limit = (
        sample(corpus.items, protocol.samples, protocol.seed),
        token_limit(model, protocol.max_tokens),
    )
    new = as_count(protocol.max_new_tokens, "max_new_tokens")
    if limit is not None and limit - new < 2:
        raise ValueError(f"max_new_tokens, {new}, leaves no room for a document in {limit} tokens")
    inputs, cut = [], 0
    for item in items:
        text = item.document.join(summary_prompt(item))
        text = in_chat(tokenizer, text) if protocol.chat else text
        ids = token_ids(tokenizer, text, special=not protocol.chat)
        if limit is not None and len(ids) > limit - new:  # both ends hold instructions
            ids, cut = ids[: (limit - new) // 2] + ids[-((limit - new) // 2) :], cut + 1
        gap = "" if protocol.chat or is_chinese(item.document) else " "
        inputs.append((ids, token_ids(tokenizer, gap + item.references[0], special=False)[:new]))
    if cut:
        notice(f"{cut} of {len(inputs)} documents lost their middle to fit {limit:,} tokens")

    def score(index: int) -> dict[str, float]:
        ids, reference = inputs[index]
        written, _ = greedy(model, step(model, ids, 1, keep=True), new)
        summary = tokenizer.decode(written, skip_special_tokens=True)
        loss = total_loss(model, ids + reference, len(reference))
        return {
            "loss": loss,
            "tokens": len(reference),
            "rouge_l": rouge_l(summary, items[index].references),
        }

    return inputs, score


def score_corpus(
    loaded: Loaded, corpus: Corpus, protocol: Protocol, out: PathLike | None, progress: Progress
) -> Record:
    """Per item: the summed loss, the tokens scored, and the accuracy or ROUGE-L if there is one."""
    task = {"texts": _texts, "questions": _questions, "summaries": _summaries}[corpus.kind]
    inputs, score = task(loaded, corpus, protocol)
    settings = {**loaded.identity(), **asdict(protocol), "inputs": digest(inputs)}

    def compute(batch: Sequence[int]) -> list[Record]:
        return [{name: np.array(value, float) for name, value in score(i).items()} for i in batch]

    records = run_batches(
        "scores", settings, [[i] for i in range(len(inputs))], compute, out, progress
    )
    columns = {name: np.array([record[name] for record in records]) for name in records[0]}
    if not np.isfinite(columns["loss"]).all():
        raise ValueError(f"{loaded.name} gives NaN or infinite losses; try a wider dtype")
    return {**columns, "inputs": pack_json(settings["inputs"])}
