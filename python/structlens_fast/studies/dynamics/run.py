"""Follows the answer labels' probabilities through the layers, question by question."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from structlens_fast._checks import as_count
from structlens_fast._sampling import draw
from structlens_fast._types import PathLike
from structlens_fast.data.corpus import Corpus, Sources, answered, read_corpora
from structlens_fast.data.items import Question
from structlens_fast.data.prompts import ANSWER_CUE, BRACKET_CUE, single_letter_prompt
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.layers.similarity import LayerComparison
from structlens_fast.models.edits import evaluating
from structlens_fast.models.identity import weights_checksum
from structlens_fast.models.layer_reader import LayerReader, side_by_side
from structlens_fast.models.lens import Lens
from structlens_fast.models.loading import Loading, LoadingKeywords, ModelChoice
from structlens_fast.models.text.tokenizer import PromptOptions, PromptTokenizer, Rendered
from structlens_fast.models.types import Ids, ModelSource, TokenizerSource
from structlens_fast.runs.batches import Batch, plan_batches
from structlens_fast.runs.results_folder import Record, pack_json
from structlens_fast.runs.resume import IDENTITY
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.studies.dynamics.result import Dynamics
from structlens_fast.studies.shared.pipeline import (
    BORDER_METRIC,
    BatchComparison,
    ComparisonOptions,
    island_borders,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

_BIASES_IN_FINGERPRINT = 8


class _Set(NamedTuple):
    name: str
    questions: list[Question]
    shows_context: bool  # where that is optional


class _Asked(NamedTuple):
    set_number: int
    question: Question
    ids: Ids
    labels: Ids


def _sets(corpora: list[Corpus], samples: int | None, seed: int) -> list[_Set]:
    """Draw each corpus's questions, and name it by the end of its path if that is unique."""
    names = ["/".join(os.path.normpath(corpus.name).split(os.sep)[-2:]) for corpus in corpora]
    if len(set(names)) < len(names):
        names = [corpus.name for corpus in corpora]
    sets = []
    for name, corpus in zip(names, corpora, strict=True):
        questions = draw(answered(corpus).items, samples, seed)
        sets.append(_Set(name, questions, shows_context=False))
        if any(question.context_optional for question in questions):
            sets.append(_Set(f"{name} with context", questions, shows_context=True))
    return sets


def _ask(sets: list[_Set], prompt_tokenizer: PromptTokenizer, decoder_only: bool) -> list[_Asked]:
    """Tokenise each question's prompt, and find the tokens of its answer labels."""
    numbered = []
    prompts = []
    for number, each in enumerate(sets):
        for question in each.questions:
            posed = single_letter_prompt(question, each.shows_context)
            if not decoder_only:
                prompts.append(Rendered(f"{posed}\n{ANSWER_CUE}", is_chat=False))
            elif prompt_tokenizer.prompt_options.chat:
                prompts.append(prompt_tokenizer.render(posed) + BRACKET_CUE)
            else:
                prompts.append(prompt_tokenizer.render(f"{posed}\n{BRACKET_CUE}"))
            numbered.append((number, question))
    ending = BRACKET_CUE if decoder_only else ""
    encoded = prompt_tokenizer.prompts(prompts, complete=not decoder_only)
    return [
        _Asked(number, question, ids, prompt_tokenizer.labels(ending, question.labels))
        for (number, question), ids in zip(numbered, encoded, strict=True)
    ]


@dataclass(frozen=True)
class _Tracer:
    reader: LayerReader
    lens: Lens
    k: int
    seed: int
    threads: int | None

    def trace(self, batch: list[_Asked]) -> list[Record]:
        layers, comparisons = self._read(batch)
        # The inner layers need only the labels' logits, which saves most of the head's work.
        labels = sorted({label for asked in batch for label in asked.labels})
        inner = [self.lens(states, layer, labels) for layer, states in enumerate(layers[:-1])]
        final = self.lens(layers[-1], self.lens.depth)
        logits = torch.stack([*inner, final[:, labels]], dim=1).cpu().double()
        records = []
        for row, asked in enumerate(batch):
            own_labels = [labels.index(label) for label in asked.labels]
            similarity = comparisons[row].similarity()[BORDER_METRIC]
            record = {
                "set": np.array(asked.set_number),
                "question": pack_json(asked.question.text),
                "passage": np.array(asked.question.passage_key),
                "answer": np.array(asked.question.answer),
                "kept": np.array(int(final[row].argmax()) in asked.labels),
                "probabilities": logits[row][:, own_labels].softmax(-1).numpy(),
                "borders": np.array(island_borders(similarity, self.k, self.seed), dtype=np.int32),
                "similarity": similarity,
            }
            records.append(record)
        return records

    def _read(self, batch: list[_Asked]) -> tuple[list[torch.Tensor], list[LayerComparison]]:
        """Return each layer's states [batch, width] that predict the label, and the trees."""
        decoder_only = not self.reader.model.config.is_encoder_decoder
        lengths = [len(asked.ids) if decoder_only else 1 for asked in batch]
        comparison = BatchComparison(
            ComparisonOptions((BORDER_METRIC,), threads=self.threads), lengths
        )
        layers = []

        def on_layer(layer: int, states: torch.Tensor) -> None:
            states = side_by_side(states)
            layers.append(states[range(len(batch)), [length - 1 for length in lengths]])
            comparison.add(layer, states)

        with self.reader.watching(on_layer):
            self.reader.run([asked.ids for asked in batch])
        return layers, comparison.samples


def dynamics(
    model: ModelSource,
    data: Sources,
    *,
    tokenizer: TokenizerSource | None = None,
    lens: PathLike | None = None,
    samples: int | None = 200,
    k: int = 3,
    max_tokens: int | None = None,
    chat: bool = False,
    chat_options: Mapping[str, object] | None = None,
    batch_size: int = 8,
    seed: int = 42,
    out: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
    **loading: Unpack[LoadingKeywords],
) -> Dynamics:
    """Trace the probability of each answer label through the layers, for sets of questions.

    Parameters
    ----------
    model, tokenizer, max_tokens, chat, chat_options, batch_size, seed, out, threads, progress
        As in `analyze`.
    data : source or list of sources
        Question sets, as `read_corpus` takes them. A set whose contexts are optional runs both
        with and without them.
    lens : str or path, optional
        A tuned lens. By default the logit lens.
    samples : int or None
        The most questions to draw from each set.
    k : int
        The number of Edge-Edit islands per question, for decoder-only models.
    **loading
        `revision`, `device`, `dtype` and `trust_remote_code`, as in `analyze`.

    Returns
    -------
    Dynamics

    Examples
    --------
    >>> _ = Path("quiz.csv").write_text("question,A,B,answer\\nIs 3 odd?,yes,no,A\\n")
    >>> trace = sl.dynamics("distilbert/distilgpt2", "quiz.csv").traces[0]
    >>> trace.probabilities[-1].shape  # the last layer's probabilities of A and B
    (2,)
    """
    k = as_count(k, "k", minimum=2)
    batch_size = as_count(batch_size, "batch_size")
    prompt_options = PromptOptions(chat, chat_options, max_tokens)
    choice = ModelChoice(model, tokenizer, Loading.from_keywords("dynamics", loading))
    sets = _sets(read_corpora(data, seed), samples, seed)
    loaded, run = Run(out, threads, progress).start(choice)
    tracer = _Tracer(loaded.reader, Lens(loaded.given, lens), k, seed, threads)
    decoder_only = not loaded.model.config.is_encoder_decoder
    prompt_tokenizer = PromptTokenizer.of(loaded, prompt_options.answering_at_once())
    asked = _ask(sets, prompt_tokenizer, decoder_only)
    biases = [bias[:_BIASES_IN_FINGERPRINT].tolist() for _, bias in tracer.lens.translators]
    identity = loaded.identity()
    translators = torch.nn.ParameterList(part for each in tracer.lens.translators for part in each)
    identity[IDENTITY]["lens"] = weights_checksum(translators)
    settings = {
        **identity,
        "lens": "logit" if lens is None else os.fspath(lens),
        "lens_weights": fingerprint(biases),
        "sets": [each.name for each in sets],
        "k": k,
        "batch_size": batch_size,
        "seed": int(seed),
        "inputs": fingerprint([(each.ids, each.question.answer) for each in asked]),
        **prompt_options.settings(),
    }

    def compute(batch: Batch) -> list[Record]:
        return tracer.trace([asked[index] for index in batch])

    batches = plan_batches([len(each.ids) for each in asked], loaded.reader.batch_size(batch_size))
    with evaluating(loaded.model, threads):
        records = run.over_batches(Dynamics.kind, settings, batches, compute)
    result = Dynamics(records, settings, run.provenance)
    for summary in result.sets:
        if summary.remark:
            notice(f"{summary.name}: {summary.remark}")
    return result
