"""Runs the models of a diff, one at a time."""

from __future__ import annotations

import gc
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

from structlens_fast._sampling import draw
from structlens_fast._types import Text
from structlens_fast.data.items import Origin
from structlens_fast.data.prompts import ShotsPrompt, Verbatim
from structlens_fast.data.texts import Texts, TokenIds, read_prompts
from structlens_fast.feedback import notice
from structlens_fast.models.loading import Loading, open_tokenizer
from structlens_fast.models.text.encoder import Encoder
from structlens_fast.models.text.readable import readable_pieces
from structlens_fast.models.text.words import word_spans
from structlens_fast.models.types import ModelSource, Tokenizer, TokenizerSource
from structlens_fast.results.analysis import Analysis
from structlens_fast.results.diff import Diff
from structlens_fast.runs import ranks
from structlens_fast.runs.run import Run
from structlens_fast.studies.diff.compare import Comparing, compare_corpora
from structlens_fast.studies.diff.spool import MAX_GIGABYTES, Spool
from structlens_fast.studies.jobs.controls import Subject, analyse_with_controls
from structlens_fast.studies.jobs.job import OnStates
from structlens_fast.studies.jobs.nodes import Selection
from structlens_fast.studies.jobs.request import Request
from structlens_fast.studies.jobs.samples import origin_of


def subjects_of(
    models: Sequence[ModelSource],
    tokenizers: TokenizerSource | Sequence[TokenizerSource] | None,
    loading: Loading,
) -> list[Subject]:
    """Reads MODEL@REVISION. Opening the tokenizers also finds a mistyped name before any run."""
    each: Sequence[TokenizerSource | None]
    if isinstance(tokenizers, Sequence) and not isinstance(tokenizers, str):
        each = tokenizers
    else:
        each = [tokenizers] * len(models)
    if len(each) != len(models):
        raise ValueError(f"there are {len(models)} models, but {len(each)} tokenizers")
    subjects = []
    for model, tokenizer in zip(models, each, strict=True):
        own = loading
        if isinstance(model, str) and "@" in model and not os.path.exists(model):
            model, _, revision = model.partition("@")
            own = replace(loading, hub_revision=revision)
        subjects.append(Subject(model, open_tokenizer(model, tokenizer, own), own))
    return subjects


def _passages(text: Text, origin: Origin, words: int | None) -> list[Text]:
    """Running text is cut between words, so that every tokenizer gets the same passages."""
    if words is None or not isinstance(text, str) or isinstance(text, ShotsPrompt):
        return [text]
    spans = word_spans(text)
    if len(spans) <= words:
        return [text]
    passages: list[Text] = []
    for number, first in enumerate(range(0, len(spans) - words + 1, words)):
        passage = Verbatim(text[spans[first].start : spans[first + words - 1].stop])
        passage.origin = Origin(origin.source, f"{origin.id}, passage {number}")
        passages.append(passage)
    return passages


def draw_passages(texts: Texts, words: int | None, samples: int | None, seed: int) -> list[Text]:
    passages = []
    for index, text in enumerate(read_prompts(texts, seed)):
        passages += _passages(text, origin_of(text, index), words)
    if samples is not None and len(passages) > samples:
        notice(f"using {samples:,} of {len(passages):,} samples; --samples sets how many")
    return draw(passages, samples, seed)


def _tokens(tokenizer: Tokenizer, request: Request) -> list[list[str]]:
    encoder = Encoder(tokenizer, request.wording)
    rendered = [encoder.render(text) for text in request.texts if not isinstance(text, TokenIds)]
    return [readable_pieces(tokenizer, encoder.opening(x) + encoder.closing(x)) for x in rendered]


def _all_but_the_first(words: list[str]) -> list[bool]:
    return [index > 0 for index in range(len(words))]


def with_shared_unit(request: Request, subjects: Sequence[Subject], unit: str | None) -> Request:
    """Tokens if all models cut the texts alike, and else words."""
    first, *others = (_tokens(cast(Tokenizer, each.tokenizer), request) for each in subjects)
    cut_alike = all(tokens == first for tokens in others)
    if unit == "token" and not cut_alike:
        raise ValueError("the tokenizers cut the texts differently; compare with --unit word")
    if unit is None and not cut_alike:
        notice("the tokenizers cut the texts differently, so the models are compared on words")
    selection = replace(request.selection, unit=unit or ("token" if cut_alike else "word"))
    if selection.select == "content" and not cut_alike:
        # The first word may stand at position 0 in only one of the models.
        selection = Selection(_all_but_the_first, "word")
    return replace(request, selection=selection)


@dataclass(frozen=True)
class Runner:
    """The `controls` are run for the last model or corpus."""

    comparing: Comparing
    controls: tuple[str, ...]
    seed: int

    def __post_init__(self) -> None:
        if ranks.world().size > 1:
            raise ValueError("diff runs in one process; run analyze on many, and diff its folders")

    def _analyse(
        self, request: Request, subject: Subject, is_last: bool, on_states: OnStates | None = None
    ) -> Analysis:
        gc.collect()  # the model before this one goes first
        run = Run(threads=self.comparing.threads, progress=self.comparing.progress)
        controls = self.controls if is_last else ()
        return analyse_with_controls(request, subject, run, controls, self.seed, on_states)

    def models(self, request: Request, subjects: Sequence[Subject]) -> Diff:
        wants_cka = "cka" in self.comparing.metrics
        with tempfile.TemporaryDirectory(prefix="structlens-fast-") as folder:
            spool = Spool(Path(folder))
            runs = []
            for number, subject in enumerate(subjects):
                on_states = partial(spool.add, number) if wants_cka else None
                runs.append(self._analyse(request, subject, subject is subjects[-1], on_states))
            if not spool.is_whole:
                notice(f"CKA is left out: the states pass {MAX_GIGABYTES} GB; use fewer samples")
            return self.comparing.models(runs, spool.cka if wants_cka and spool.is_whole else None)

    def corpora(self, requests: Sequence[Request], subject: Subject) -> Diff:
        runs = [self._analyse(each, subject, each is requests[-1]) for each in requests]
        return compare_corpora(runs)
