"""How much of a treebank's syntax each layer's trees hold."""

from __future__ import annotations

import gc
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from structlens_fast._checks import as_count, check_choice
from structlens_fast._sampling import draw
from structlens_fast._types import Heads, JsonObject, PathLike
from structlens_fast.data.treebank import Sentence, read_treebank
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.layers.comparison import check_finite
from structlens_fast.models.capture import LayerReader
from structlens_fast.models.edits import evaluating
from structlens_fast.models.fresh import Blueprint
from structlens_fast.models.loading import Loading, LoadingKeywords, open_model
from structlens_fast.models.parts import PartReader, open_reader
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.text.spelling import Spelling
from structlens_fast.models.text.words import Span
from structlens_fast.models.types import ModelSource, TokenizerSource
from structlens_fast.results.analysis import RANDOM_WEIGHTS
from structlens_fast.results.syntax import NO_HEAD, Syntax
from structlens_fast.runs.batches import Batch, plan_batches
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.storage.results_folder import Record, pack_json
from structlens_fast.studies.jobs.job import picker
from structlens_fast.studies.jobs.nodes import Nodes
from structlens_fast.trees.token_trees import DIRECTIONS, TreeRule

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Gold(NamedTuple):
    """A sentence's words without punctuation, and each one's head among them."""

    sentence: Sentence
    spans: list[Span]
    heads: list[int]
    relations: list[str]


class _Item(NamedTuple):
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


def _items(golds: list[_Gold], encoder: Encoder) -> list[_Item]:
    items = []
    for gold in golds:
        text = gold.sentence.text
        ids = encoder.prefix + encoder.bare(text) + encoder.suffix
        tokens = Spelling.of_text(encoder.tokenizer, text).last_tokens(gold.spans)
        if not encoder.excess(ids) and tokens.min() >= 0:
            items.append(_Item(gold, ids, Nodes(len(encoder.prefix) + tokens)))
    if not items:
        raise ValueError("the model cannot read any of the sentences whole")
    if len(items) < len(golds):
        notice(
            f"{len(golds) - len(items)} sentences are left out: the model cannot read them whole"
        )
    return items


@dataclass(frozen=True)
class _Scoring:
    items: list[_Item]
    settings: JsonObject
    run: Run

    def score(self, reader: LayerReader | PartReader) -> Syntax:
        lengths = [len(item.ids) for item in self.items]
        batches = plan_batches(lengths, reader.batch_size(self.settings["batch_size"]))
        with evaluating(reader.model, self.run.threads):
            compute = partial(self._records, reader)
            records = self.run.over_batches(Syntax.kind, self.settings, batches, compute)
        return Syntax(records, self.settings, self.run.provenance)

    def _records(self, reader: LayerReader | PartReader, batch: Batch) -> list[Record]:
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
    **loading: Unpack[LoadingKeywords],
) -> Syntax:
    """Score each layer's trees over words against a treebank, by UUAS.

    Parameters
    ----------
    model : str, path or transformers model
        Of an encoder-decoder, the encoder is scored.
    treebank : str or path
        A CoNLL-U file. The model reads each sentence alone, and the trees leave punctuation out.
    samples : int, optional
        The most sentences to draw. By default all.
    direction : {"forward", "both"}
        Both are scored. This is the one that `Syntax.uuas` gives.
    control : bool
        Also score a fresh model with random weights.

    Notes
    -----
    The other arguments are those of `analyze`.
    """
    check_choice(direction, DIRECTIONS, "direction")
    batch_size = as_count(batch_size, "batch_size")
    run = Run(out, threads, progress)
    golds = [_gold(sentence) for sentence in read_treebank(treebank)]
    golds = draw([gold for gold in golds if set(gold.heads) - {NO_HEAD}], samples, seed)
    if not golds:
        raise ValueError(f"{treebank} has no edge between two words")
    loaded = open_model(
        model, tokenizer, Loading(**loading, hub_revision=revision), needs_head=False
    )
    part = "encoder" if loaded.model.config.is_encoder_decoder else None
    items = _items(golds, Encoder.of(loaded, Wording()))
    inputs = [(x.ids, x.nodes.positions.tolist(), x.gold.heads, x.gold.relations) for x in items]
    settings = {
        **loaded.identity(),
        "treebank": os.path.basename(treebank),
        "direction": direction,
        "batch_size": batch_size,
        "inputs": fingerprint(inputs),
    }
    run = run.of(loaded.revisions)
    result = _Scoring(items, settings, run).score(open_reader(loaded.given, part))
    if not control:
        return result

    blueprint = Blueprint.of(loaded.model)
    del loaded  # a model that we loaded goes before the fresh one comes
    gc.collect()
    settings = {**settings, "control": RANDOM_WEIGHTS, "seed": int(seed)}
    scoring = _Scoring(items, settings, run.part(RANDOM_WEIGHTS))
    untrained = scoring.score(open_reader(blueprint.build(seed), part))
    return replace(result, controls={RANDOM_WEIGHTS: untrained})
