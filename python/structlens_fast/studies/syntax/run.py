"""`syntax`: measure how many of a treebank's edges each layer's trees have."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from structlens_fast._checks import as_count, check_choice
from structlens_fast._sampling import draw
from structlens_fast._types import Heads, PathLike
from structlens_fast.data.treebank import Sentence, read_treebank
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.layers.baselines import RANDOM_WEIGHTS
from structlens_fast.layers.similarity import check_finite
from structlens_fast.models.edits import evaluating
from structlens_fast.models.encoder_decoder import EncoderDecoderReader, open_reader
from structlens_fast.models.layer_reader import LayerReader
from structlens_fast.models.loading import (
    DeviceKeywords,
    Loaded,
    Loading,
    ModelChoice,
)
from structlens_fast.models.text.offsets import Span, TokenOffsets
from structlens_fast.models.text.tokenizer import PromptOptions, PromptTokenizer
from structlens_fast.models.types import ModelSource, TokenizerSource
from structlens_fast.runs.batches import Batch, plan_batches
from structlens_fast.runs.results_folder import Record, pack_json
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.studies.shared.job import LayerJob, picker, run_with_controls
from structlens_fast.studies.shared.nodes import Nodes
from structlens_fast.studies.syntax.result import NO_HEAD, Syntax
from structlens_fast.trees.token_trees import DIRECTIONS, TreeRule

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Gold(NamedTuple):
    """A sentence's words without punctuation, and each one's head among them."""

    sentence: Sentence
    spans: list[Span]
    heads: list[int]
    relations: list[str]


class _ParsedSentence(NamedTuple):
    gold: _Gold
    ids: list[int]
    nodes: Nodes


def _gold(sentence: Sentence) -> _Gold:
    kept = {index: word for index, word in enumerate(sentence.words) if not word.is_punctuation}
    places: dict[int | None, int] = {index: place for place, index in enumerate(kept)}
    return _Gold(
        sentence=sentence,
        spans=[Span(word.start, word.stop) for word in kept.values()],
        heads=[places.get(word.head, NO_HEAD) for word in kept.values()],
        relations=[word.relation for word in kept.values()],
    )


def _items(golds: list[_Gold], prompt_tokenizer: PromptTokenizer) -> list[_ParsedSentence]:
    items = []
    for gold in golds:
        text = gold.sentence.text
        ids = (
            prompt_tokenizer.prefix + prompt_tokenizer.encode_plain(text) + prompt_tokenizer.suffix
        )
        offsets = TokenOffsets.of_text(prompt_tokenizer.tokenizer, text)
        tokens = offsets.last_tokens(gold.spans)
        if not prompt_tokenizer.excess(ids) and offsets.have_tokens(gold.spans).all():
            items.append(_ParsedSentence(gold, ids, Nodes(len(prompt_tokenizer.prefix) + tokens)))
    if not items:
        raise ValueError("the model cannot read any of the sentences whole")
    if len(items) < len(golds):
        notice(
            f"{len(golds) - len(items)} sentences are left out: the model cannot read them whole"
        )
    return items


@dataclass(frozen=True)
class _SyntaxJob(LayerJob[Syntax]):
    items: list[_ParsedSentence]

    def run_on(self, model: torch.nn.Module) -> Syntax:
        reader = open_reader(model, self.part)
        lengths = [len(item.ids) for item in self.items]
        batches = plan_batches(lengths, reader.batch_size(self.settings["batch_size"]))
        with evaluating(reader.model, self.run.threads):
            compute = partial(self._records, reader)
            records = self.run.over_batches(Syntax.kind, self.settings, batches, compute)
        return Syntax(records, self.settings, self.run.provenance)

    def _records(self, reader: LayerReader | EncoderDecoderReader, batch: Batch) -> list[Record]:
        items = [self.items[index] for index in batch]
        counts = [len(item.gold.heads) for item in items]
        pick = picker([item.ids for item in items], [item.nodes for item in items])
        trees: dict[str, list[Heads]] = {direction: [] for direction in DIRECTIONS}

        def on_layer(layer: int, states: torch.Tensor) -> None:
            words = pick(states)
            check_finite(words, counts, layer)
            for direction, layers in trees.items():
                layers.append(TreeRule(direction).trees(words, counts, self.run.threads))

        reader.stream([item.ids for item in items], on_layer)
        stacked = {direction: np.stack(layers, axis=1) for direction, layers in trees.items()}
        return [
            {
                "id": pack_json(item.gold.sentence.id),
                "gold": np.array(item.gold.heads),
                "relations": pack_json(item.gold.relations),
                **{direction: heads[row, :, : counts[row]] for direction, heads in stacked.items()},
            }
            for row, item in enumerate(items)
        ]


def syntax(
    model: ModelSource,
    treebank: PathLike,
    *,
    tokenizer: TokenizerSource | None = None,
    samples: int | None = None,
    direction: str = "forward",
    control: bool = True,
    revision: str | None = None,
    batch_size: int = 8,
    seed: int = 42,
    out: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
    **loading: Unpack[DeviceKeywords],
) -> Syntax:
    """Score each layer's trees over words against a treebank.

    The score is UUAS: the share of the treebank's edges that a tree has, in either direction.

    Parameters
    ----------
    model : str, path or transformers model
        As in `analyze`. For an encoder-decoder, the encoder is scored.
    treebank : str or path
        A CoNLL-U file. The model reads each sentence alone, and the trees leave punctuation out.
    samples : int, optional
        The most sentences to draw. By default all.
    direction : {"forward", "both"}
        The kind of trees that `Syntax.uuas` reports. Both kinds are scored.
    control : bool
        Also score a model of the same config with random weights.
    tokenizer, revision, batch_size, seed, out, threads, progress
        As in `analyze`.
    **loading
        `device`, `dtype` and `trust_remote_code`, as in `analyze`.

    Returns
    -------
    Syntax

    Examples
    --------
    >>> result = sl.syntax("distilbert/distilgpt2", "treebank.conllu", samples=10)
    >>> best_layer = result.uuas.argmax()
    >>> list(result.controls)
    ['random-weights']
    """
    check_choice(direction, DIRECTIONS, "direction")
    batch_size = as_count(batch_size, "batch_size")
    options = Loading.from_keywords("syntax", {"revision": revision, **loading})
    run = Run(out, threads, progress)
    golds = [_gold(sentence) for sentence in read_treebank(treebank)]
    golds = draw([gold for gold in golds if set(gold.heads) - {NO_HEAD}], samples, seed)
    if not golds:
        raise ValueError(f"{treebank} has no edge between two words")

    def prepare(loaded: Loaded, run: Run) -> _SyntaxJob:
        part = "encoder" if loaded.model.config.is_encoder_decoder else None
        items = _items(golds, PromptTokenizer.of(loaded, PromptOptions()))
        inputs = [
            (item.ids, item.nodes.positions.tolist(), item.gold.heads, item.gold.relations)
            for item in items
        ]
        settings = {
            **loaded.identity(),
            "treebank": os.path.basename(treebank),
            "direction": direction,
            "batch_size": batch_size,
            "inputs": fingerprint(inputs),
        }
        return _SyntaxJob(settings, run, part, items)

    choice = ModelChoice(model, tokenizer, options)
    controls = (RANDOM_WEIGHTS,) if control else ()
    result, of_controls = run_with_controls(choice, run, prepare, controls, seed)
    return replace(result, controls=of_controls)
