"""Ask each question, and follow its labels' probabilities through the layers."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from structlens_fast._checks import as_count
from structlens_fast._sampling import draw
from structlens_fast._types import PathLike
from structlens_fast.data.corpus import Corpus, answered
from structlens_fast.data.items import Question
from structlens_fast.data.prompts import ANSWER_CUE, BRACKET_CUE, single_letter_prompt
from structlens_fast.feedback import notice, short_name
from structlens_fast.layers.similarity import LayerComparison
from structlens_fast.lenses.dynamics.result import Dynamics
from structlens_fast.lenses.lens import Lens
from structlens_fast.models.batches import Batch, plan_batches
from structlens_fast.models.comparison import (
    BORDER_METRIC,
    BatchComparison,
    ComparisonOptions,
    island_borders,
)
from structlens_fast.models.edits import evaluating
from structlens_fast.models.identity import weights_checksum
from structlens_fast.models.layer_reader import LayerReader, side_by_side
from structlens_fast.models.loading import Loaded
from structlens_fast.models.options import PromptOptions
from structlens_fast.models.self_checks import tolerance
from structlens_fast.models.text.tokenizer import PromptTokenizer, Rendered
from structlens_fast.models.types import Ids
from structlens_fast.storage.results_folder import Record, pack_json
from structlens_fast.storage.resume import IDENTITY
from structlens_fast.storage.run import Rerun, Run, fingerprint

_BIASES_IN_FINGERPRINT = 8


class DrawnSet(NamedTuple):
    name: str
    questions: list[Question]
    shows_context: bool  # where that is optional


class _Asked(NamedTuple):
    set_number: int
    question: Question
    ids: Ids
    labels: Ids


def draw_sets(corpora: list[Corpus], samples: int | None, seed: int) -> list[DrawnSet]:
    """Draw each corpus's questions, and name it by the end of its path if that is unique."""
    names = ["/".join(os.path.normpath(corpus.name).split(os.sep)[-2:]) for corpus in corpora]
    if len(set(names)) < len(names):
        names = [corpus.name for corpus in corpora]
    sets = []
    for name, corpus in zip(names, corpora, strict=True):
        questions = draw(answered(corpus).items, samples, seed)
        sets.append(DrawnSet(name, questions, shows_context=False))
        if any(question.context_optional for question in questions):
            sets.append(DrawnSet(f"{name} with context", questions, shows_context=True))
    return sets


def _ask(
    sets: list[DrawnSet], prompt_tokenizer: PromptTokenizer, decoder_only: bool
) -> list[_Asked]:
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
        layers, comparison = self._read(batch)
        # The inner layers need only the labels' logits, which saves most of the head's work.
        labels = sorted({label for asked in batch for label in asked.labels})
        inner = [self.lens(states, layer, labels) for layer, states in enumerate(layers[:-1])]
        final = self.lens(layers[-1], self.lens.depth)
        logits = torch.stack([*inner, final[:, labels]], dim=1).cpu().double()
        records = []
        for row, asked in enumerate(batch):
            own_labels = [labels.index(label) for label in asked.labels]
            similarity = comparison.similarity(row)[BORDER_METRIC]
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

    def _read(self, batch: list[_Asked]) -> tuple[list[torch.Tensor], LayerComparison]:
        """Return each layer's states [batch, width] that predict the label, and the trees."""
        decoder_only = not self.reader.model.config.is_encoder_decoder
        lengths = [len(asked.ids) if decoder_only else 1 for asked in batch]
        comparison = BatchComparison(
            ComparisonOptions((BORDER_METRIC,), threads=self.threads), self.reader.depth, lengths
        )
        layers = []

        def on_layer(layer: int, states: torch.Tensor) -> None:
            states = side_by_side(states)
            layers.append(states[range(len(batch)), [length - 1 for length in lengths]])
            comparison.add(layer, states)

        with self.reader.watching(on_layer):
            self.reader.run([asked.ids for asked in batch])
        return layers, comparison.result


@dataclass(frozen=True)
class TracingOptions:
    """The arguments of `dynamics` that say how questions are asked and traced."""

    lens: PathLike | None
    k: int
    prompt_options: PromptOptions
    batch_size: int
    seed: int

    def __post_init__(self) -> None:
        as_count(self.k, "k", minimum=2)
        as_count(self.batch_size, "batch_size")


def trace_sets(loaded: Loaded, sets: list[DrawnSet], options: TracingOptions, run: Run) -> Dynamics:
    lens = Lens(loaded.given, options.lens)
    tracer = _Tracer(loaded.reader, lens, options.k, options.seed, run.threads)
    decoder_only = not loaded.model.config.is_encoder_decoder
    prompt_tokenizer = PromptTokenizer.of(loaded, options.prompt_options.answering_at_once())
    asked = _ask(sets, prompt_tokenizer, decoder_only)
    biases = [bias[:_BIASES_IN_FINGERPRINT].tolist() for _, bias in lens.translators]
    identity = loaded.identity()
    translators = torch.nn.ParameterList(part for each in lens.translators for part in each)
    identity[IDENTITY]["lens"] = weights_checksum(translators)
    settings = {
        **identity,
        "lens": "logit" if options.lens is None else short_name(os.fspath(options.lens)),
        "lens_weights": fingerprint(biases),
        "sets": [each.name for each in sets],
        "k": int(options.k),
        "batch_size": int(options.batch_size),
        "seed": int(options.seed),
        "inputs": fingerprint([(each.ids, each.question.answer) for each in asked]),
        **options.prompt_options.settings(),
    }

    def compute(batch: Batch) -> list[Record]:
        return tracer.trace([asked[index] for index in batch])

    lengths = [len(each.ids) for each in asked]
    batches = plan_batches(lengths, loaded.reader.batch_size(options.batch_size))
    with evaluating(loaded.model, run.threads):
        rerun = Rerun(lengths, ["probabilities"], tolerance(loaded.model))
        records = run.over_batches(Dynamics.kind, settings, batches, compute, rerun)
    result = Dynamics(records, settings, run.provenance)
    for summary in result.sets:
        if summary.remark:
            notice(f"{summary.name}: {summary.remark}")
    return result
