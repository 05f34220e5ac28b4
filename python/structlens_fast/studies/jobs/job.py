"""Runs prepared samples through a model, and makes an `Analysis` of them."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from structlens_fast._types import Floats, JsonObject
from structlens_fast.layers.comparison import LayerComparison
from structlens_fast.layers.dominance import Dominance
from structlens_fast.models.capture import LayerReader
from structlens_fast.models.edits import evaluating
from structlens_fast.models.parts import PartReader
from structlens_fast.models.text.readable import decode, readable_pieces, running_pieces
from structlens_fast.models.types import Tokenizer, Windows
from structlens_fast.results.analysis import Analysis, Sample
from structlens_fast.runs.batches import MAX_BATCH_TOKENS, Batch, has_accelerator, plan_batches
from structlens_fast.runs.run import Run
from structlens_fast.storage.results_folder import Record
from structlens_fast.studies.jobs.nodes import Nodes
from structlens_fast.studies.jobs.samples import Encoded
from structlens_fast.studies.pipeline import BatchComparison, Method

#: Called with a sample's index and its next layer's states [nodes, width].
OnStates: TypeAlias = Callable[[int, torch.Tensor], None]


class _Labels(NamedTuple):
    tokens: list[str]
    pieces: list[str]


@dataclass(frozen=True)
class Job:
    """Everything of an analysis but the model, so that a control can swap that, or the samples."""

    samples: list[Encoded]
    nodes: list[Nodes]
    tokenizer: Tokenizer
    method: Method
    settings: JsonObject
    run: Run
    on_states: OnStates | None = None

    def analyse(self, reader: LayerReader | PartReader) -> Analysis:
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

        with evaluating(reader.model, self.run.threads), ThreadPoolExecutor(1) as helper:
            records = self.run.over_batches(Analysis.kind, self.settings, batches, compute)
        result = Analysis.from_records(records, self.settings)
        return replace(result, provenance=self.run.provenance)

    def _read(self, reader: LayerReader | PartReader, batch: Batch) -> Callable[[], list[Record]]:
        """Does the device's share of a batch, and returns the rest."""
        samples = [self.samples[index] for index in batch]
        nodes = [self.nodes[index] for index in batch]
        counts = [len(each.positions) for each in nodes]
        comparison = BatchComparison(self.method, counts)
        dominance = [Dominance() for _ in batch]
        pick = picker([sample.ids for sample in samples], nodes)

        def on_layer(layer: int, states: torch.Tensor) -> None:
            picked = pick(states)
            comparison.add(layer, picked)
            for row, count in enumerate(counts):
                dominance[row].add(picked[row, :count])
                if self.on_states:
                    self.on_states(batch[row], picked[row, :count])
            self.run.progress("layers", layer + 1, reader.depth + 1)

        if isinstance(reader, PartReader):
            reader = reader.after([sample.source for sample in samples])
        reader.stream([each.ids for each in samples], on_layer, final_norm=self.method.final_norm)
        for each in comparison.samples:
            each.leave_device()
        outliers = [each.by_layer() for each in dominance]
        labels = [self._labels(index) for index in batch]

        def finish() -> list[Record]:
            parts = zip(batch, labels, comparison.samples, outliers, strict=True)
            return [self._sample(*each).to_record() for each in parts]

        return finish

    def _labels(self, index: int) -> _Labels:
        nodes = self.nodes[index]
        if nodes.words is not None:
            return _Labels([word.lstrip() for word in nodes.words], nodes.words)
        ids = self.samples[index].ids
        alone = readable_pieces(self.tokenizer, ids)
        running = alone
        if "".join(alone) != decode(self.tokenizer, ids):  # as where a token alone loses its space
            running = running_pieces(self.tokenizer, ids)
        return _Labels(
            [alone[at] for at in nodes.positions], [running[at] for at in nodes.positions]
        )

    def _sample(
        self, index: int, labels: _Labels, comparison: LayerComparison, outliers: Floats
    ) -> Sample:
        encoded = self.samples[index]
        nodes = self.nodes[index]
        return Sample(
            tokens=labels.tokens,
            heads=np.stack(comparison.trees),
            similarity=comparison.similarity(),
            source=encoded.origin.source,
            id=encoded.origin.id,
            positions=nodes.positions,
            token_ids=np.array(encoded.ids)[nodes.positions] if nodes.words is None else None,
            outliers=outliers,
            pieces=None if labels.pieces == labels.tokens else labels.pieces,
        )


def picker(batch: Windows, nodes: list[Nodes]) -> Callable[[torch.Tensor], torch.Tensor]:
    """From a batch's states to those of its nodes, padded on the right."""
    pairs = zip(batch, nodes, strict=True)
    if all(np.array_equal(each.positions, range(len(ids))) for ids, each in pairs):
        return lambda states: states
    columns = [torch.from_numpy(each.positions) for each in nodes]
    padded = torch.nn.utils.rnn.pad_sequence(columns, batch_first=True)[..., None]
    on_device = cache(padded.to)
    return lambda states: states.take_along_dim(on_device(states.device), dim=1)
