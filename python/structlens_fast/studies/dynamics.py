"""Follows the answer labels' probabilities through the layers, question by question."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from structlens_fast.data.corpus import Corpus, answered, read_corpora, sample
from structlens_fast.data.items import Question
from structlens_fast.data.prompts import ANSWER_CUE, single_letter_prompt
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.layers.similarity import check_finite
from structlens_fast.models.capture import run_stack, watching
from structlens_fast.models.lens import Lens
from structlens_fast.models.loading import Loaded, evaluating, open_model
from structlens_fast.models.tokens import (
    digest,
    in_chat,
    label_ids,
    plan_batches,
    token_ids,
    token_limit,
)
from structlens_fast.storage.files import PathLike
from structlens_fast.storage.results_folder import Record, pack_json
from structlens_fast.studies.lens_view import borders_of, edge_islands
from structlens_fast.studies.runner import run_batches
from structlens_fast.studies.trajectories import Dynamics
from structlens_fast.trees.inputs import as_count


@dataclass(frozen=True)
class _Asked:
    set: int
    question: Question
    ids: list[int]
    labels: list[int]


def _sets(
    corpora: list[Corpus], samples: int | None, seed: int
) -> list[tuple[str, list[Question], bool]]:
    """Each set's name, its questions, and whether optional contexts are shown."""
    names = ["/".join(os.path.normpath(corpus.name).split(os.sep)[-2:]) for corpus in corpora]
    if len(set(names)) < len(names):
        names = [corpus.name for corpus in corpora]
    sets = []
    for name, corpus in zip(names, corpora, strict=True):
        questions = sample(answered(corpus).items, samples, seed)
        sets.append((name, questions, False))
        if any(question.context_optional for question in questions):
            sets.append((f"{name} with context", questions, True))
    return sets


def _ask(
    loaded: Loaded, question: Question, context: bool, chat: bool
) -> tuple[list[int], list[int]]:
    prompt, tokenizer = single_letter_prompt(question, context), loaded.tokenizer
    if loaded.model.config.is_encoder_decoder:  # whose label is the target, not a continuation
        return token_ids(tokenizer, prompt), label_ids(tokenizer, "", question.labels)
    if chat:
        prompt = in_chat(tokenizer, prompt.removesuffix(f"\n{ANSWER_CUE}"), ANSWER_CUE)
    ids = token_ids(tokenizer, f"{prompt} [", special=not chat)
    return ids, label_ids(tokenizer, f"{ANSWER_CUE} [", question.labels)


def _trace(lens: Lens, batch: list[_Asked], k: int, seed: int, threads: int | None) -> list[Record]:
    decoder_only, method = not lens.model.config.is_encoder_decoder, edge_islands(threads)
    comparisons = [method.comparison() for _ in batch]
    ends = [len(asked.ids) - 1 if decoder_only else 0 for asked in batch]
    last_states = []

    def on_layer(layer: int, states: torch.Tensor) -> None:
        last_states.append(states[range(len(batch)), ends])
        for comparison, rows, end in zip(comparisons, states, ends, strict=True):
            if decoder_only:
                method.add_layer(comparison, layer, rows[: end + 1])
            else:
                check_finite(rows, layer)

    with watching(lens.model, on_layer, all_streams=True):
        run_stack(lens.model, [asked.ids for asked in batch])
    rows = sorted({label for asked in batch for label in asked.labels})
    final = lens(last_states[-1], lens.depth)
    inner = [lens(states, layer, rows) for layer, states in enumerate(last_states[:-1])]
    logits = torch.stack([*inner, final[:, rows]], dim=1).cpu().double()
    records = []
    for index, asked in enumerate(batch):
        own = logits[index][:, [rows.index(label) for label in asked.labels]]
        borders = borders_of(comparisons[index], k, seed) if decoder_only else []
        records.append(
            {
                "set": np.array(asked.set),
                "question": pack_json(asked.question.text),
                "answer": np.array(asked.question.answer),
                "kept": np.array(int(final[index].argmax()) in asked.labels),
                "probabilities": own.softmax(-1).numpy(),
                "borders": np.array(borders, dtype=np.int32),
            }
        )
    return records


def dynamics(
    model: Any,
    data: Any,
    *,
    tokenizer: Any = None,
    lens: PathLike | None = None,
    samples: int | None = 200,
    k: int = 3,
    max_tokens: int | None = None,
    chat: bool = False,
    batch_size: int = 8,
    seed: int = 42,
    out: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
    **loading: Any,
) -> Dynamics:
    """Trace each answer label's probability through the layers, for sets of questions.

    Parameters
    ----------
    data : source or list of sources
        Question sets that `read_corpus` takes. One with optional contexts runs with and without.
    lens : str or path, optional
        A tuned lens. By default the logit lens.
    samples : int or None
        The most questions from each set.
    k : int
        Edge-Edit islands per question, for decoder-only models.

    The other arguments are those of `analyze`.
    """
    as_count(k, "k", minimum=2)
    sets = _sets(read_corpora(data, seed), samples, seed)
    loaded = open_model(model, tokenizer, **loading)
    reader, limit = Lens(loaded.model, lens), token_limit(loaded.model, max_tokens)
    asked, cut = [], 0
    for number, (_, questions, context) in enumerate(sets):
        for question in questions:
            ids, labels = _ask(loaded, question, context, chat)
            cut += len(ids) > (limit or len(ids))
            asked.append(_Asked(number, question, ids[-(limit or 0) :], labels))
    if cut:
        notice(f"{cut} of {len(asked)} prompts lost their start to fit {limit:,} tokens")
    settings = {
        **loaded.identity(),
        "lens": "logit" if lens is None else os.fspath(lens),
        "lens_weights": digest([bias[:8].tolist() for _, bias in reader.translators]),
        "sets": [name for name, _, _ in sets],
        "k": int(k),
        "batch_size": int(batch_size),
        "seed": int(seed),
        "inputs": digest([(item.ids, item.question.answer) for item in asked]),
    }

    def compute(batch: Sequence[int]) -> list[Record]:
        return _trace(reader, [asked[index] for index in batch], k, seed, threads)

    batches = plan_batches([len(item.ids) for item in asked], batch_size)
    with evaluating(loaded.model, threads):
        result = Dynamics(
            run_batches(Dynamics.kind, settings, batches, compute, out, progress), settings
        )
    for summary in result.sets:
        if summary.remark:
            notice(f"{summary.name}: {summary.remark}")
    return result
