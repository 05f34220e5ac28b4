"""Run a study's samples through a model, and again for each control."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from structlens_fast.analysis.controls import LayerJob
from structlens_fast.analysis.encoding import Encoded
from structlens_fast.analysis.nodes import NodeComparison, Nodes
from structlens_fast.analysis.result import Analysis
from structlens_fast.analysis.sample import Sample
from structlens_fast.data.prompts import passage_of
from structlens_fast.layers.similarity import LayerComparison, keeps_states
from structlens_fast.models.batches import MAX_BATCH_TOKENS, Batch, has_accelerator, plan_batches
from structlens_fast.models.comparison import ComparisonOptions
from structlens_fast.models.edits import evaluating
from structlens_fast.models.input_reader import Reader, open_reader, text_inputs
from structlens_fast.models.layer_reader import LayerReader
from structlens_fast.models.self_checks import tolerance
from structlens_fast.models.text.offsets import special_ids
from structlens_fast.models.text.readable import decode, readable_pieces, running_pieces
from structlens_fast.models.types import Ids, Tokenizer
from structlens_fast.storage.results_folder import Record, pack_json
from structlens_fast.storage.run import Rerun

#: Called with a sample's index, its nodes, and their states [nodes, width] in the next layer.
OnStates: TypeAlias = Callable[[int, Nodes, torch.Tensor], None]


class Labels(NamedTuple):
    tokens: list[str]
    pieces: list[str]


@dataclass(frozen=True)
class AnalysisJob(LayerJob[Analysis]):
    """The samples of an analysis, tokenised and ready to run through a model."""

    samples: list[Encoded]
    nodes: list[Nodes]
    tokenizer: Tokenizer
    method: ComparisonOptions
    on_states: OnStates | None = None

    def as_control(self, name: str, seed: int) -> AnalysisJob:
        return replace(super().as_control(name, seed), on_states=None)

    def with_shuffled_tokens(self, seed: int) -> AnalysisJob:
        """Permute each sample's ordinary tokens. The nodes stay at their positions."""
        special = list(special_ids(self.tokenizer))
        rng = np.random.default_rng(seed)

        def shuffled(ids: Ids) -> Ids:
            tokens = np.array(ids, dtype=np.int64)
            moves = ~np.isin(tokens, special)
            tokens[moves] = rng.permutation(tokens[moves])
            return tokens.tolist()

        samples = [
            replace(sample, ids=shuffled(sample.ids), source=shuffled(sample.source))
            for sample in self.samples
        ]
        # The words are gone, so a node is now the token that stands where one ended.
        return replace(self, samples=samples, nodes=[replace(x, words=None) for x in self.nodes])

    def _open_reader(self, model: torch.nn.Module) -> Reader:
        return open_reader(model, self.part)

    def _reader_for(self, reader: Reader, batch: Batch) -> Reader:
        """Give the reader whatever it needs of a batch besides the ids."""
        if isinstance(reader, LayerReader) or self.part is None:
            return reader
        rows = [self.samples[index].ids for index in batch]
        sources = [self.samples[index].source for index in batch]
        return reader.on(text_inputs(reader.model, self.part, rows, sources))

    def run_on(self, model: torch.nn.Module) -> Analysis:
        reader = self._open_reader(model)
        lengths = [len(sample.ids) for sample in self.samples]
        wanted = min(self.settings["batch_size"], len(lengths))
        batches = plan_batches(lengths, reader.batch_size(wanted))

        def compute(batch: Batch) -> list[Record] | Future[list[Record]]:
            finish = self._read(reader, batch)
            # The edit distances need only the CPU, so the device can go on to the next batch.
            # Ctrl-C cannot stop another thread, and so long samples stay on this one.
            if has_accelerator(reader.model) and lengths[batch[0]] <= MAX_BATCH_TOKENS:
                return helper.submit(finish)
            return finish()

        of_states = [name for name in self.method.metrics if keeps_states([name])]
        rerun = Rerun(lengths, ["heads", *of_states], tolerance(reader.model))
        with evaluating(reader.model, self.run.threads), ThreadPoolExecutor(1) as helper:
            records = self.run.over_batches(
                Analysis.kind, self.settings, batches, compute, rerun, changes=self._new_labels
            )
        result = Analysis.from_records(records, self.settings)
        return replace(result, provenance=self.run.provenance)

    def _new_labels(self, index: int, stored: Record) -> Record:
        """Return a sample's origin and fields, if its user has changed them since it was stored."""
        labels = {name: pack_json(x) for name, x in self.samples[index].origin.stored().items()}
        return {} if all(np.array_equal(stored[x], labels[x]) for x in labels) else labels

    def _read(self, reader: Reader, batch: Batch) -> Callable[[], list[Record]]:
        """Run a batch through the model, and return a function that does the CPU's work on it."""
        samples = [self.samples[index] for index in batch]
        nodes = [self.nodes[index] for index in batch]
        counts = [len(each.positions) for each in nodes]
        comparison = NodeComparison(
            self.method, reader.depth, [sample.ids for sample in samples], nodes
        )

        def on_layer(layer: int, states: torch.Tensor) -> None:
            picked = comparison.pick(states)
            comparison.add(layer, picked)
            if self.on_states:
                for row, count in enumerate(counts):
                    self.on_states(batch[row], nodes[row], picked[row, :count])
            self.run.progress("layers", layer + 1, reader.depth + 1)

        reader = self._reader_for(reader, batch)
        reader.stream([each.ids for each in samples], on_layer, final_norm=self.method.final_norm)
        labels = [self._labels(index) for index in batch]

        def finish() -> list[Record]:
            return [
                self._sample(index, labels[row], comparison.result, row).to_record()
                for row, index in enumerate(batch)
            ]

        return finish

    def _labels(self, index: int) -> Labels:
        nodes = self.nodes[index]
        if nodes.words is not None:
            return Labels([word.lstrip() for word in nodes.words], nodes.words)
        ids = self.samples[index].ids
        alone = readable_pieces(self.tokenizer, ids)
        running = alone
        if "".join(alone) != decode(self.tokenizer, ids):  # as where a token alone loses its space
            running = running_pieces(self.tokenizer, ids)
        return Labels(
            [alone[at] for at in nodes.positions], [running[at] for at in nodes.positions]
        )

    def _sample(self, index: int, labels: Labels, comparison: LayerComparison, row: int) -> Sample:
        encoded = self.samples[index]
        nodes = self.nodes[index]
        stored = encoded.origin.stored()
        return Sample(
            tokens=labels.tokens,
            heads=comparison.trees(row),
            similarity=comparison.similarity(row),
            source=encoded.origin.source,
            id=encoded.origin.id,
            fields=stored["fields"],
            row=stored["row"],
            positions=nodes.positions,
            token_ids=np.array(encoded.ids)[nodes.positions] if nodes.words is None else None,
            pieces=None if labels.pieces == labels.tokens else labels.pieces,
            passage=passage_of(encoded.text),
        )
