"""What `analyze` returns. Needs NumPy alone."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from structlens_fast.about import needs_extra
from structlens_fast.layers.similarity import as_metrics, influence_of
from structlens_fast.storage.files import PathLike
from structlens_fast.storage.results_folder import (
    Manifest,
    Record,
    pack_json,
    save_records,
    unpack_json,
)
from structlens_fast.trees.inputs import Floats, Heads, as_trees


def mean_of_defined(arrays: list[Floats]) -> Floats:
    """The mean of the entries that are not NaN; NaN, without a warning, where all are."""
    with np.errstate(invalid="ignore"):
        return np.nansum(arrays, axis=0) / np.isfinite(arrays).sum(axis=0)


class ShownInNotebooks:
    def _repr_html_(self) -> str:
        with needs_extra("models"):
            from structlens_fast.report.build import build_report

        return build_report(self)._repr_html_()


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
        start = "".join(self.tokens[:8])
        return f"Sample({len(self.tokens)} tokens, {len(self.heads)} layers, {start!r}...)"

    def to_record(self) -> Record:
        return {"tokens": pack_json(self.tokens), "heads": self.heads, **self.similarity}

    @classmethod
    def from_record(cls, record: Record, metrics: tuple[str, ...]) -> Sample:
        return cls(unpack_json(record["tokens"]), record["heads"], {m: record[m] for m in metrics})


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(ShownInNotebooks):
    """The trees, similarities and influences of a model on some texts.

    Attributes
    ----------
    samples : list of Sample
    settings : dict
        The model, its dtype and the options of the run.
    """

    samples: list[Sample]
    settings: dict[str, Any]
    required_settings: ClassVar[tuple[str, ...]] = ("model", "metrics", "pairs")

    @property
    def metrics(self) -> tuple[str, ...]:
        return as_metrics(self.settings["metrics"])

    @cached_property
    def similarity(self) -> dict[str, Floats]:
        """By metric, the mean [layers, layers] matrix over the samples that have one."""
        return {m: mean_of_defined([s.similarity[m] for s in self.samples]) for m in self.metrics}

    @property
    def influence(self) -> dict[str, Floats]:
        """By metric, each block's mean influence."""
        return {metric: influence_of(matrix) for metric, matrix in self.similarity.items()}

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Writes a folder that `load` reads. `overwrite` replaces only earlier results."""
        records = [sample.to_record() for sample in self.samples]
        manifest = Manifest("analysis", self.settings, len(records))
        save_records(folder, manifest, records, overwrite=overwrite)

    def __repr__(self) -> str:
        return (
            f"Analysis({self.settings['model']!r}, {len(self.samples)} samples, "
            f"{len(self.samples[0].heads)} layers, metrics={list(self.metrics)})"
        )

    @classmethod
    def from_records(cls, records: list[Record], settings: dict[str, Any]) -> Analysis:
        metrics = as_metrics(settings["metrics"])
        return cls([Sample.from_record(record, metrics) for record in records], settings)

    def check(self) -> None:
        """Raises ValueError unless the parts fit together, as they may not in an edited folder."""
        layers = len(self.samples[0].heads)
        for index, sample in enumerate(self.samples):
            as_trees(sample.heads)
            shapes = {matrix.shape for matrix in sample.similarity.values()}
            if sample.heads.shape != (layers, len(sample.tokens)) or shapes != {(layers, layers)}:
                raise ValueError(f"the arrays of sample {index} differ in size")


@dataclass(frozen=True, eq=False, repr=False)
class Records(ShownInNotebooks):
    """A result that is a list of records of arrays, and the settings of its run."""

    records: list[Record]
    settings: dict[str, Any]
    kind: ClassVar[str]
    required_settings: ClassVar[tuple[str, ...]]

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Writes a folder that `load` reads. `overwrite` replaces only earlier results."""
        manifest = Manifest(self.kind, self.settings, len(self.records))
        save_records(folder, manifest, self.records, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.settings['model']!r}, {len(self.records)} records)"

    @classmethod
    def from_records(cls, records: list[Record], settings: dict[str, Any]) -> Any:
        return cls(records, settings)
