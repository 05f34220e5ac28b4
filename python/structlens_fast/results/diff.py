"""What `diff` returns."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from structlens_fast._types import Array, Floats
from structlens_fast.layers.across import align_layers, changed_share
from structlens_fast.layers.intervals import Band, band_of
from structlens_fast.results.analysis import Analysis
from structlens_fast.results.base import Records
from structlens_fast.results.statistics import mean_of_defined
from structlens_fast.storage.results_folder import Contents

ALIGNING_METRIC = "edge-edit"
ONE_BLOCK = "one block"
ANOTHER_TEXT = "another text"


def matrix_name(run: int, metric: str) -> str:
    """In a sample's record, of the matrix between a run and the last one."""
    return f"{metric} {run}"


class TokenChange(NamedTuple):
    """A token's share of changed heads, over its occurrences and the aligned layers."""

    token: str
    occurrences: int
    changed: float


@dataclass(frozen=True, eq=False, repr=False)
class ModelPair:
    """Two models on the same texts.

    Attributes
    ----------
    a, b : Analysis
    by_sample : dict of lists of float64 arrays, shape [layers of a, layers of b]
        By metric, each sample's similarity.
    """

    a: Analysis
    b: Analysis
    by_sample: dict[str, list[Floats]]

    def __repr__(self) -> str:
        return f"ModelPair({self.a.settings['model']!r}, {self.b.settings['model']!r})"

    @cached_property
    def similarity(self) -> dict[str, Floats]:
        """By metric, the mean [layers of a, layers of b] matrix."""
        return {metric: mean_of_defined(each) for metric, each in self.by_sample.items()}

    @cached_property
    def alignment(self) -> list[tuple[int, int]]:
        """The order-keeping pairs (layer of a, layer of b) with the fewest changed heads in all."""
        return align_layers(self.similarity[ALIGNING_METRIC])

    def changed_at(self, pairs: list[tuple[int, int]]) -> Floats:
        """[samples, pairs]: the share of heads that differ between each two layers."""
        rows, columns = np.array(pairs).T
        return 1 - np.array(self.by_sample[ALIGNING_METRIC])[:, rows, columns]

    @property
    def changed(self) -> Band:
        """For each pair of the alignment, the share of changed heads: `mean`, `low` and `high`."""
        return band_of(self.changed_at(self.alignment))

    @property
    def counterparts(self) -> list[tuple[int, int]]:
        """A pair for each layer of b: with the same layer of a if depths agree, else the best."""
        similarity = self.similarity[ALIGNING_METRIC]
        rows, columns = similarity.shape
        if rows == columns:
            return [(layer, layer) for layer in range(columns)]
        by_layer = itertools.groupby(self.alignment, key=lambda pair: pair[1])
        return [max(pairs, key=lambda pair: similarity[pair]) for _, pairs in by_layer]

    def _changed_nodes(self, index: int) -> Array:
        a = self.a.samples[index].heads
        b = self.b.samples[index].heads
        nodes = min(a.shape[1], b.shape[1])
        rows, columns = np.array(self.alignment).T
        return (a[rows, :nodes] != b[columns, :nodes]).mean(0)

    def changed_tokens(self) -> list[TokenChange]:
        """Every distinct token, the most changed first. A root has no head, and does not count."""
        shares = defaultdict(list)
        for index, sample in enumerate(self.b.samples):
            for token, share in zip(
                sample.tokens[1:], self._changed_nodes(index)[1:], strict=False
            ):
                shares[token].append(share)
        found = [TokenChange(token, len(x), float(np.mean(x))) for token, x in shares.items()]
        return sorted(found, key=lambda each: (-each.changed, -each.occurrences))


def levels_of(run: Analysis) -> dict[str, Band]:
    """Per layer, the shares of heads that other causes change, by which to judge a difference.

    They are the block before the layer, and each control. Without a control, another sample's tree
    over the same positions shows what unrelated trees share.
    """
    heads = [sample.heads for sample in run.samples]
    levels = {ONE_BLOCK: [np.append(np.nan, changed_share(each[:-1], each[1:])) for each in heads]}
    for name, control in run.controls.items():
        pairs = zip(heads, control.samples, strict=True)
        levels[name] = [changed_share(own, other.heads) for own, other in pairs]
    if not run.controls and len(heads) > 1:
        levels[ANOTHER_TEXT] = [
            changed_share(a[:, : b.shape[1]], b[:, : a.shape[1]])
            for a, b in zip(heads[::2], heads[1::2], strict=False)
        ]
    return {name: band_of(shares) for name, shares in levels.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Diff(Records):
    """Two models or a series of them on the same texts, or one model on several corpora.

    Attributes
    ----------
    runs : dict of Analysis
        By name, in the order given. Each model is compared with the last.
    """

    runs: dict[str, Analysis] = field(default_factory=dict)

    kind = "diff"
    required_settings = ("model", "runs", "metrics", "of_corpora")

    def __repr__(self) -> str:
        return f"Diff({list(self.runs)})"

    @cached_property
    def pairs(self) -> dict[str, ModelPair]:
        """By name, each earlier model beside the last."""
        if self.settings["of_corpora"]:
            raise ValueError("these runs read different texts, so their trees cannot be compared")
        *names, last = self.runs
        pairs = {}
        for number, name in enumerate(names):
            by_sample = {
                metric: [record[matrix_name(number, metric)] for record in self.records]
                for metric in self.settings["metrics"]
            }
            pairs[name] = ModelPair(self.runs[name], self.runs[last], by_sample)
        return pairs

    @property
    def _first(self) -> ModelPair:
        return next(iter(self.pairs.values()))

    @property
    def similarity(self) -> dict[str, Floats]:
        """By metric, the mean [layers of the first model, layers of the last] matrix."""
        return self._first.similarity

    @property
    def alignment(self) -> list[tuple[int, int]]:
        """That of the first model and the last; see `ModelPair`."""
        return self._first.alignment

    @property
    def changed(self) -> Band:
        """That of the first model and the last; see `ModelPair`."""
        return self._first.changed

    def _contents(self) -> Contents:
        parts = {str(number): run._contents() for number, run in enumerate(self.runs.values())}
        return replace(super()._contents(), parts=parts)

    def check(self) -> None:
        if len(self.runs) < 2:
            raise ValueError("it has fewer than two runs")
        for pair in () if self.settings["of_corpora"] else self.pairs.values():
            layers = (len(pair.a.samples[0].heads), len(pair.b.samples[0].heads))
            shapes = {matrix.shape for each in pair.by_sample.values() for matrix in each}
            counts = {len(pair.a.samples), len(pair.b.samples), len(self.records)}
            if shapes != {layers} or len(counts) > 1:
                raise ValueError("its arrays differ in size")
