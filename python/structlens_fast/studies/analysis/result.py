"""What `analyze` returns."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._arrays import as_array
from structlens_fast._types import Array, Floats, Heads, Integers, JsonObject
from structlens_fast.feedback import notice
from structlens_fast.layers.curves import EdgeCurves, edge_curves
from structlens_fast.layers.metrics import METRIC_BY_NAME, as_metrics
from structlens_fast.layers.similarity import influence_of
from structlens_fast.runs.results_folder import Record, pack_json, unpack_json
from structlens_fast.stats import POSITIVE, SHARE, Interval, mean_interval, mean_of_defined
from structlens_fast.studies.analysis import frames, groups
from structlens_fast.studies.base import Result
from structlens_fast.trees.heads import as_trees

if TYPE_CHECKING:
    import pandas

_TOKENS_IN_REPR = 8
_OPTIONAL_ARRAYS = ("positions", "token_ids", "outliers", "image", "patches")


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """One text's trees and the similarities of its layers.

    Attributes
    ----------
    tokens : list of str
        Readable pieces. A character split over several tokens is given to the first of them.
        With a selection, the selected ones; with `unit="word"`, words.
    heads : int32 array, shape [layers, tokens]
    similarity : dict of float64 arrays, shape [layers, layers]
        By metric. NaN where it was not computed.
    source, id : str
        The file or data set, and the record's own id or else its place.
    positions, token_ids : int arrays, shape [tokens], or None
        Where each token stood in the model's input, and its id. Words have no ids.
    outliers : float64 array, shape [layers, 2], or None
        Per layer, the token that lies farthest from the mean, and its share of the variance.
    pieces : list of str, or None
        The tokens as they run in the text, where that differs: with their spaces, say.
    passage : str
        A key that questions on one passage share, so that intervals count them together.
    fields : dict
        The other columns of the sample's row, or the other fields of its record.
    image : uint8 array, shape [height, width, 3], or None
        A small copy of an image, as the model saw it.
    patches : float64 array, shape [tokens, 4], or None
        Each token's left, top, width and height, as shares of the image. NaN if it is no patch.
    checksum : str
        Of model inputs that the tokens do not spell out, such as an image.
    """

    tokens: list[str]
    heads: Heads
    similarity: dict[str, Floats]
    source: str = ""
    id: str = ""
    positions: Integers | None = None
    token_ids: Integers | None = None
    outliers: Floats | None = None
    pieces: list[str] | None = None
    passage: str = ""
    fields: JsonObject = field(default_factory=dict)
    image: Array | None = None
    patches: Floats | None = None
    checksum: str = ""

    @property
    def running_text(self) -> list[str]:
        """The tokens with their spaces, so that joining them gives the text."""
        return self.tokens if self.pieces is None else self.pieces

    @property
    def labels(self) -> Sequence[Hashable]:
        """The tokens' ids, or their strings if there are no ids. Copies of a token are equal."""
        return self.tokens if self.token_ids is None else self.token_ids.tolist()

    @property
    def edge_kinds(self) -> EdgeCurves:
        """The shares of each kind of edge in each layer, and the edges' median length."""
        return edge_curves(self.heads, self.labels)

    @property
    def influence(self) -> dict[str, Floats]:
        """Each block's influence, by metric."""
        return {metric: influence_of(matrix) for metric, matrix in self.similarity.items()}

    def __repr__(self) -> str:
        start = "".join(self.tokens[:_TOKENS_IN_REPR])
        return f"Sample({len(self.tokens)} tokens, {len(self.heads)} layers, {start!r}...)"

    def to_record(self) -> Record:
        record = {"tokens": pack_json(self.tokens), "heads": self.heads, **self.similarity}
        record["origin"] = pack_json([self.source, self.id])
        record["fields"] = pack_json(self.fields)
        for name in ("passage", "checksum"):
            if getattr(self, name):
                record[name] = np.array(getattr(self, name))
        if self.pieces is not None:
            record["pieces"] = pack_json(self.pieces)
        for name in _OPTIONAL_ARRAYS:
            if getattr(self, name) is not None:
                record[name] = getattr(self, name)
        return record

    @classmethod
    def from_record(cls, record: Record, metrics: tuple[str, ...]) -> Sample:
        similarity = {metric: record[metric] for metric in metrics}
        source, id = unpack_json(record["origin"]) if "origin" in record else ("", "")
        arrays = {name: record.get(name) for name in _OPTIONAL_ARRAYS}
        pieces = unpack_json(record["pieces"]) if "pieces" in record else None
        tokens = unpack_json(record["tokens"])
        return cls(
            tokens,
            record["heads"],
            similarity,
            source,
            id,
            pieces=pieces,
            passage=str(record.get("passage", "")),
            fields=dict(unpack_json(record["fields"])) if "fields" in record else {},
            checksum=str(record.get("checksum", "")),
            **arrays,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result):
    """The trees, similarities and influences of a model on some texts.

    Attributes
    ----------
    samples : list of Sample
    settings : dict
        The model, its dtype and the options of the run.
    controls : dict of Analysis
        By name, the same analysis with one thing destroyed.
    provenance : dict
        The packages' `versions`, the model's commit in `revisions`, and the `command`.
    """

    samples: list[Sample]
    settings: JsonObject
    controls: dict[str, Analysis] = field(default_factory=dict)
    provenance: JsonObject = field(default_factory=dict)

    kind = "analysis"
    required_settings = ("model", "metrics", "pairs")

    @property
    def metrics(self) -> tuple[str, ...]:
        return as_metrics(self.settings["metrics"])

    @property
    def is_of_a_model(self) -> bool:
        """Whether `analyze` made this result, and not `analyze_states`."""
        return "inputs" in self.settings

    @cached_property
    def similarity(self) -> dict[str, Floats]:
        """The mean [layers, layers] similarity over the samples, by metric."""
        return {
            metric: mean_of_defined([sample.similarity[metric] for sample in self.samples])
            for metric in self.metrics
        }

    @property
    def influence(self) -> dict[str, Floats]:
        """Each block's mean influence, by metric."""
        return {metric: influence_of(matrix) for metric, matrix in self.similarity.items()}

    @property
    def passages(self) -> list[str]:
        """A key for each sample. Questions on one passage share it; other samples have none."""
        return [sample.passage for sample in self.samples]

    @property
    def influence_intervals(self) -> dict[str, Interval]:
        """Each block's `mean` influence with its 95% interval (`low`, `high`), by metric."""
        intervals = {}
        for metric in self.metrics:
            values = [influence_of(sample.similarity[metric]) for sample in self.samples]
            within = METRIC_BY_NAME[metric].influence_range
            intervals[metric] = mean_interval(values, within, self.passages)
        return intervals

    @cached_property
    def edge_kinds(self) -> dict[str, Interval]:
        """The curves of `Sample.edge_kinds`, as means with their intervals."""
        by_curve = zip(*(sample.edge_kinds for sample in self.samples), strict=True)
        return {
            name: mean_interval(
                values, POSITIVE if name == "median_length" else SHARE, self.passages
            )
            for name, values in zip(EdgeCurves._fields, by_curve, strict=True)
        }

    def __getitem__(self, which: ArrayLike | slice) -> Analysis:
        """Select samples by a mask, by indices or by a slice. The controls keep the same ones."""
        everything = np.arange(len(self.samples))
        if isinstance(which, slice):
            indices = everything[which].tolist()
        else:
            chosen = as_array(which, "the index").reshape(-1)
            indices = everything[chosen].tolist() if chosen.size else []
        if not indices:
            raise ValueError("that selects no sample")
        # The settings name the samples, so that no run takes a saved part for its own whole.
        earlier = self.settings.get("subset", range(len(self.samples)))
        return replace(
            self,
            samples=[self.samples[index] for index in indices],
            settings={**self.settings, "subset": [earlier[index] for index in indices]},
            controls={name: control[indices] for name, control in self.controls.items()},
        )

    __iter__ = None  # which Python would otherwise make of __getitem__

    def to_pandas(self, rows: str = "edges") -> pandas.DataFrame:
        """Return the results as a DataFrame, with the samples' own columns.

        Parameters
        ----------
        rows : {"edges", "influence", "samples"}
            One row for each edge of each layer, for each sample and block, or for each sample.
        """
        return frames.samples_frame(self.samples, rows)

    def compare_groups(self, by: str | Iterable[Hashable], *, seed: int = 42) -> pandas.DataFrame:
        """Test whether groups of samples differ in any block's influence or kinds of edges.

        Parameters
        ----------
        by : str or iterable
            One of the samples' own columns, "origin" for their files, or one label per sample.
        seed : int
            For the permutations.

        Returns
        -------
        DataFrame
            A row for each `metric`, `block` and `group`, the clearest difference first. `p` is
            corrected over all rows. With more than two groups, each is set against the others.
        """
        comparison = groups.compare_groups(self, by, seed)
        for caution in comparison.cautions:
            notice(caution)
        return comparison.table.to_pandas()

    def _parts(self) -> dict[str, Analysis]:
        return {
            name: replace(control, settings={**control.settings, "control": name})
            for name, control in self.controls.items()
        }

    def _with_stored_parts(self, folder: Path) -> Analysis:
        return replace(self, controls=self._stored_controls(folder))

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
            per_token = [sample.tokens, sample.positions, sample.token_ids, sample.pieces]
            sizes = {(layers, len(x)) for x in (*per_token, sample.patches) if x is not None}
            has_all_outliers = sample.outliers is None or sample.outliers.shape == (layers, 2)
            if (
                sizes != {sample.heads.shape}
                or shapes != {(layers, layers)}
                or not has_all_outliers
            ):
                raise ValueError(f"the arrays of sample {index} differ in size")
        shapes_of_trees = [sample.heads.shape for sample in self.samples]
        for name, control in self.controls.items():
            is_alike = [sample.heads.shape for sample in control.samples] == shapes_of_trees
            if not is_alike or control.metrics != self.metrics:
                raise ValueError(f"the control {name} is of another run")
