"""Runs the models of a diff, one at a time."""

from __future__ import annotations

import gc
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch

from structlens_fast import distributed
from structlens_fast._arrays import as_array, even_slices
from structlens_fast._sampling import draw
from structlens_fast._types import Array, Floats, Text
from structlens_fast.analysis.diff.compare import DiffSettings, compare_corpora
from structlens_fast.analysis.diff.result import Diff
from structlens_fast.analysis.encoding import origin_of
from structlens_fast.analysis.job import OnStates
from structlens_fast.analysis.nodes import Nodes, Selection
from structlens_fast.analysis.request import Request
from structlens_fast.analysis.result import Analysis
from structlens_fast.data.items import Origin
from structlens_fast.data.prompts import ShotsPrompt, Verbatim
from structlens_fast.data.texts import Texts, TokenIds, read_prompts
from structlens_fast.feedback import notice
from structlens_fast.layers.metrics import METRIC_BY_NAME
from structlens_fast.layers.similarity import layer_similarity
from structlens_fast.models.loading import ModelChoice
from structlens_fast.models.memory import BYTES_PER_GIGABYTE
from structlens_fast.models.options import Loading
from structlens_fast.models.text.offsets import word_spans
from structlens_fast.models.text.readable import readable_pieces
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.types import ModelSource, Tokenizer, TokenizerSource
from structlens_fast.storage.run import Run

MAX_GIGABYTES = 16


class StatesOnDisk:
    """Two models' hidden states in temporary files, for CKA. It stores at most 16 GB."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytes = 0
        self._in_cka: dict[tuple[int, int], Array] = {}
        #: Why the states are not all there, if they are not.
        self.failure: str | None = None

    def _file(self, run: int, sample: int) -> Path:
        return self._folder / f"{run}-{sample}"

    def add(self, run: int, sample: int, nodes: Nodes, states: torch.Tensor) -> None:
        """Append a sample's next layer, unless storing has failed."""
        if self.failure:
            return
        self._in_cka[run, sample] = (
            np.ones(len(states), bool) if nodes.in_cka is None else nodes.in_cka
        )
        array = as_array(states, "states")
        self._bytes += array.nbytes
        if self._bytes > MAX_GIGABYTES * BYTES_PER_GIGABYTE:
            self.failure = f"the states pass {MAX_GIGABYTES} GB; use fewer samples"
            return
        try:
            with self._file(run, sample).open("ab") as file:
                np.save(file, array)
        except OSError as error:
            self.failure = f"cannot write to {self._folder} ({error}); TMPDIR sets another folder"

    def _layers(self, run: int, sample: int) -> list[Array]:
        path = self._file(run, sample)
        layers = []
        with path.open("rb") as file:
            while file.tell() < path.stat().st_size:
                layers.append(np.load(file))
        return layers

    def cka(self, sample: int) -> Floats:
        """Return the CKA matrix [layers of run 0, layers of run 1] of one sample."""
        a = self._layers(0, sample)
        b = self._layers(1, sample)
        nodes = min(len(a[0]), len(b[0]))
        in_both = np.flatnonzero(self._in_cka[0, sample][:nodes] & self._in_cka[1, sample][:nodes])
        if len(in_both) < METRIC_BY_NAME["cka"].min_tokens:
            return np.full((len(a), len(b)), np.nan)
        # Columns of zeros, which CKA ignores, give both models the same width.
        width = max(a[0].shape[1], b[0].shape[1])
        states = np.zeros((len(a + b), len(in_both), width), np.result_type(*a, *b))
        for padded, layer in zip(states, a + b, strict=True):
            padded[:, : layer.shape[1]] = layer[in_both]
        return layer_similarity(states, "cka")[: len(a), len(a) :]


def subjects_of(
    models: Sequence[ModelSource],
    tokenizers: TokenizerSource | Sequence[TokenizerSource] | None,
    loading: Loading,
) -> list[ModelChoice]:
    """Pair each model with its tokenizer. This also finds a mistyped name before any run."""
    each: Sequence[TokenizerSource | None]
    if isinstance(tokenizers, Sequence) and not isinstance(tokenizers, str):
        each = tokenizers
    else:
        each = [tokenizers] * len(models)
    if len(each) != len(models):
        raise ValueError(f"there are {len(models)} models, but {len(each)} tokenizers")
    subjects = []
    for model, tokenizer in zip(models, each, strict=True):
        choice = ModelChoice(model, tokenizer, loading)
        subjects.append(choice.with_tokenizer(choice.open_tokenizer()))
    return subjects


def _passages(text: Text, origin: Origin, words: int | None) -> list[Text]:
    """Cut running text between words, so that every tokenizer gets the same passages."""
    if words is None or not isinstance(text, str) or isinstance(text, ShotsPrompt):
        return [text]
    spans = word_spans(text)
    if len(spans) <= words:
        return [text]
    passages: list[Text] = []
    for number, run in enumerate(even_slices(len(spans), words)):
        passage = Verbatim(text[spans[run.start].start : spans[run.stop - 1].stop])
        passage.origin = origin.of_part(f"passage {number}")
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
    prompt_tokenizer = PromptTokenizer(tokenizer, request.prompt_options)
    rendered = [
        prompt_tokenizer.render(text) for text in request.texts if not isinstance(text, TokenIds)
    ]
    return [
        readable_pieces(
            tokenizer, prompt_tokenizer.encode_prompt(x) + prompt_tokenizer.suffix_ids(x)
        )
        for x in rendered
    ]


def _all_but_the_first(words: list[str]) -> list[bool]:
    return [index > 0 for index in range(len(words))]


def with_shared_unit(
    request: Request, subjects: Sequence[ModelChoice], unit: str | None
) -> Request:
    """Compare on tokens if all tokenizers split the texts alike, and otherwise on words."""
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
class ModelRunner:
    """Analyses each model or corpus in turn, and runs the `controls` for the last one."""

    comparing: DiffSettings
    controls: tuple[str, ...]
    seed: int

    def __post_init__(self) -> None:
        if distributed.world().size > 1:
            raise ValueError("diff runs in one process; run analyze on many, and diff its folders")

    def _analyse(
        self,
        request: Request,
        subject: ModelChoice,
        is_last: bool,
        on_states: OnStates | None = None,
    ) -> Analysis:
        gc.collect()  # the model before this one goes first
        run = Run(threads=self.comparing.threads, progress=self.comparing.progress)
        controls = self.controls if is_last else ()
        return request.analyse(subject, run, controls, self.seed, on_states)

    def models(self, request: Request, subjects: Sequence[ModelChoice]) -> Diff:
        wants_cka = "cka" in self.comparing.metrics
        with tempfile.TemporaryDirectory(prefix="structlens-fast-") as folder:
            states_on_disk = StatesOnDisk(Path(folder))
            runs = []
            for number, subject in enumerate(subjects):
                on_states = partial(states_on_disk.add, number) if wants_cka else None
                runs.append(self._analyse(request, subject, subject is subjects[-1], on_states))
            if states_on_disk.failure:
                notice(f"CKA is left out: {states_on_disk.failure}")
            has_states = wants_cka and not states_on_disk.failure
            return self.comparing.models(runs, states_on_disk.cka if has_states else None)

    def corpora(self, requests: Sequence[Request], subject: ModelChoice) -> Diff:
        runs = [self._analyse(each, subject, each is requests[-1]) for each in requests]
        return compare_corpora(runs)
