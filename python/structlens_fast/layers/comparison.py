"""Compares a sample's layers as they are produced, keeping only what the metrics need."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from structlens_fast._arrays import as_array, is_tensor, namespace
from structlens_fast._types import Floats, Heads, States
from structlens_fast._work import JobSize, Work
from structlens_fast.layers.metrics import METRIC_BY_NAME, Layers, Metric
from structlens_fast.trees.forward import non_finite


def check_finite(states: States, lengths: Sequence[int], layer: int) -> None:
    """Refuses a batch [batch, n, d] with a NaN or infinite value outside its padding."""
    if np.isfinite([float(states.min()), float(states.max())]).all():
        return
    is_finite = as_array(namespace(states).isfinite(states).all(-1), "states")
    for sample, length in zip(is_finite, lengths, strict=True):
        if not sample[:length].all():
            raise non_finite(layer, int(sample.argmin()))


def influence_of(similarity: Floats) -> Floats:
    """Block i's influence is 1 - similarity(layer i, layer i + 1) (Eq. 12-15)."""
    return 1 - similarity.diagonal(1)


def keeps_states(metrics: Iterable[str]) -> bool:
    return any(METRIC_BY_NAME[name].reads == "states" for name in metrics)


def comparison_work(metrics: Sequence[str], size: JobSize) -> Work:
    work = sum((METRIC_BY_NAME[name].work(size) for name in metrics), Work())
    if keeps_states(metrics):
        layers_kept = 2 if size.adjacent else size.layers
        work += Work(bytes=layers_kept * size.tokens * size.width * size.bytes_per_value)
    return work


class LayerComparison:
    """One sample's layers so far.

    With `adjacent`, no states are kept but the previous layer's, and the similarities of layers
    that are not neighbours are NaN. So is all of a metric for which there are too few tokens.
    """

    def __init__(self, metrics: Iterable[str], adjacent: bool, threads: int | None) -> None:
        self.trees: list[Heads] = []
        self._metrics = [METRIC_BY_NAME[name] for name in metrics]
        self._state_metrics = [metric for metric in self._metrics if metric.reads == "states"]
        self._adjacent = adjacent
        self.threads = threads
        self._layer_count = 0
        self._tokens = 0
        self._states: list[States] = []
        self._summaries: dict[str, list[States]] = {metric.name: [] for metric in self._metrics}
        self._neighbours: dict[str, list[float]] = {metric.name: [] for metric in self._metrics}
        self._finished: dict[str, Floats] = {}

    def add(self, states: States, heads: Heads | None) -> None:
        """Takes the next layer's finite states [n, d], which must not change afterwards."""
        self._layer_count += 1
        self._tokens = len(states)
        if is_tensor(states) and states.device.type == "mps":  # which has no float64
            states = states.cpu()
        if heads is not None:
            self.trees.append(heads)
            for metric in self._metrics:
                if metric.summarise:
                    summaries = self._summaries[metric.name]
                    summaries.append(_beside(metric.summarise(states, heads), summaries))
        if self._state_metrics:
            self._keep(states)

    def _keep(self, states: States) -> None:
        self._states.append(_beside(states, self._states))
        if self._adjacent and len(self._states) == 2:
            for metric in self._state_metrics:
                if self._tokens >= metric.min_tokens:
                    self._neighbours[metric.name].append(self._compare(metric)[0, 1])
            self._states = [states]

    def _compare(self, metric: Metric) -> Floats:
        states = self._states if metric.reads == "states" else self._summaries[metric.name]
        return metric.compare(Layers(states, self.trees, self._adjacent, self.threads))

    def leave_device(self) -> None:
        """After the last layer: compares the states and lets them go. What is left needs a CPU."""
        for metric in self._metrics:
            if metric.reads == "states" or metric.summarise:
                self._finished[metric.name] = self._matrix(metric)
                self._summaries[metric.name] = []
        self._states = []

    def similarity(self) -> dict[str, Floats]:
        """Each metric's [layers, layers] matrix."""
        return {metric.name: self._matrix(metric) for metric in self._metrics}

    def influence(self) -> dict[str, Floats]:
        return {name: influence_of(matrix) for name, matrix in self.similarity().items()}

    def _matrix(self, metric: Metric) -> Floats:
        if metric.name in self._finished:
            return self._finished[metric.name]
        count = self._layer_count
        if self._tokens < metric.min_tokens:
            return np.full((count, count), np.nan)
        if self._adjacent and metric.reads == "states":
            neighbours = self._neighbours[metric.name]
            matrix = np.diag(neighbours, 1) + np.diag(neighbours, -1)
        else:
            matrix = self._compare(metric)
        # Rounding must not show as asymmetry, or as a value past the ends of the range.
        matrix = np.clip((matrix + matrix.T) / 2, -1, 1)
        np.fill_diagonal(matrix, 1)
        if self._adjacent:
            layers = np.arange(count)
            matrix[abs(layers[:, None] - layers) > 1] = np.nan
        return matrix


def _beside(states: States, earlier: list[States]) -> States:
    """A model may be spread over several devices, but layers are compared on one."""
    if earlier and is_tensor(states):
        return states.to(earlier[0].device)
    return states
