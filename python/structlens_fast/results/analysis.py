"""What `analyze` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from structlens_fast._types import Floats, Heads, JsonObject
from structlens_fast.layers.comparison import influence_of
from structlens_fast.layers.metrics import as_metrics
from structlens_fast.results.base import Result
from structlens_fast.results.statistics import mean_of_defined
from structlens_fast.storage.results_folder import Record, pack_json, unpack_json
from structlens_fast.trees.heads import as_trees

_TOKENS_IN_REPR = 8


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """One text's trees and the similarities of its layers.

    Attributes
    ----------
    tokens : list of str
        Readable pieces. A character split over several tokens is given to the first of them.
    heads : int32 array, shape [layers, tokens]
    similarity : dict of float64 arrays, shape [layers, layers]
        By metric. NaN where it was not computed.
    """

    tokens: list[str]
    heads: Heads
    similarity: dict[str, Floats]

    @property
    def influence(self) -> dict[str, Floats]:
        """By metric, each block's influence."""
        return {metric: influence_of(matrix) for metric, matrix in self.similarity.items()}

    def __repr__(self) -> str:
        start = "".join(self.tokens[:_TOKENS_IN_REPR])
        return f"Sample({len(self.tokens)} tokens, {len(self.heads)} layers, {start!r}...)"

    def to_record(self) -> Record:
        return {"tokens": pack_json(self.tokens), "heads": self.heads, **self.similarity}

    @classmethod
    def from_record(cls, record: Record, metrics: tuple[str, ...]) -> Sample:
        similarity = {metric: record[metric] for metric in metrics}
        return cls(unpack_json(record["tokens"]), record["heads"], similarity)


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result):
    """The trees, similarities and influences of a model on some texts.

    Attributes
    ----------
    samples : list of Sample
    settings : dict
        The model, its dtype and the options of the run.
    """

    samples: list[Sample]
    settings: JsonObject

    kind = "analysis"
    required_settings = ("model", "metrics", "pairs")

    @property
    def metrics(self) -> tuple[str, ...]:
        return as_metrics(self.settings["metrics"])

    @cached_property
    def similarity(self) -> dict[str, Floats]:
        """By metric, the mean [layers, layers] matrix over the samples that have one."""
        return {
            metric: mean_of_defined([sample.similarity[metric] for sample in self.samples])
            for metric in self.metrics
        }

    @property
    def influence(self) -> dict[str, Floats]:
        """By metric, each block's mean influence."""
        return {metric: influence_of(matrix) for metric, matrix in self.similarity.items()}

    def _to_records(self) -> list[Record]:
        return [sample.to_record() for sample in self.samples]

    def __repr__(self) -> str:
        return (
            f"Analysis({self.settings['model']!r}, {len(self.samples)} samples, "
            f"{len(self.samples[0].heads)} layers, metrics={list(self.metrics)})"
        )

    @classmethod
    def from_records(cls, records: list[Record], settings: JsonObject) -> Analysis:
        metrics = as_metrics(settings["metrics"])
        return cls([Sample.from_record(record, metrics) for record in records], settings)

    def check(self) -> None:
        layers = len(self.samples[0].heads)
        for index, sample in enumerate(self.samples):
            as_trees(sample.heads)
            shapes = {matrix.shape for matrix in sample.similarity.values()}
            if sample.heads.shape != (layers, len(sample.tokens)) or shapes != {(layers, layers)}:
                raise ValueError(f"the arrays of sample {index} differ in size")
