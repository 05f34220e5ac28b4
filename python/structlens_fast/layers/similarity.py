"""Similarity between layers, and the influence of the blocks between them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._arrays import as_array, as_states, namespace
from structlens_fast._checks import check_choice, thread_count
from structlens_fast._types import Array, Floats, Heads, States
from structlens_fast.layers.metrics import METRIC_BY_NAME, METRICS, Metric
from structlens_fast.layers.vector_metrics import Layers, measure_all
from structlens_fast.trees.edit import distance_matrix
from structlens_fast.trees.forward import check_state_shape, forward_trees, non_finite
from structlens_fast.trees.heads import PADDING, as_trees
from structlens_fast.trees.token_trees import TreeRule

# The kernels compare all the layers that they get, so neighbours get only this many at once.
_MOST_ADJACENT_LAYERS = 48


def check_finite(states: States, lengths: Sequence[int], layer: int) -> None:
    """Refuse a batch [batch, n, d] that has a NaN or infinite value outside its padding."""
    if np.isfinite([float(states.min()), float(states.max())]).all():
        return
    is_finite = as_array(namespace(states).isfinite(states).all(-1), "states")
    for sample, length in zip(is_finite, lengths, strict=True):
        if not sample[:length].all():
            raise non_finite(layer, int(sample.argmin()))


def influence_of(similarity: Floats) -> Floats:
    """Return each block's influence: 1 - similarity(layer i, layer i + 1) (Eq. 12-15)."""
    return 1 - similarity.diagonal(1)


def keeps_states(metrics: Iterable[str]) -> bool:
    return any(METRIC_BY_NAME[name].keeps_states for name in metrics)


def checked_trees(
    rule: TreeRule, states: States, lengths: Sequence[int], first_layer: int, threads: int | None
) -> Heads:
    """Build the trees of `states` [layers, batch, n, d]. An error names its layer."""
    if rule.runs_on_a_device:
        with suppress(ValueError):  # which the loop below meets again
            return forward_trees(states, lengths=lengths, threads=threads)
    trees = []
    for layer, each in enumerate(states, first_layer):
        check_finite(each, lengths, layer)
        try:
            trees.append(rule.trees(each, lengths, threads))
        except ValueError as error:
            raise ValueError(f"layer {layer}: {error}") from error
    return np.stack(trees)


class LayerComparison:
    """Takes the layers of a batch, and gives each sample's trees and similarities.

    With `adjacent`, the similarities of layers that are not neighbours are NaN. So is all of a
    metric for which a sample has too few tokens.
    """

    def __init__(
        self,
        metrics: Iterable[str],
        layers: int,
        lengths: Sequence[int],
        *,
        adjacent: bool,
        threads: int | None,
        contents: Sequence[Array | None] = (),
    ) -> None:
        """Prepare for samples of these `lengths`. Each may mask the `contents` that CKA covers."""
        self._metrics = [METRIC_BY_NAME[name] for name in metrics]
        self._lengths = lengths
        self._adjacent = adjacent
        self._threads = thread_count(threads)
        self._tokens = np.arange(max(lengths)) < np.array(lengths)[:, None]
        self._content = self._tokens.copy()
        for row, content in enumerate(contents):
            if content is not None:
                self._content[row, : len(content)] = content
        self._heads = np.full((layers, *self._tokens.shape), PADDING, np.int32)
        # For each metric on vectors, [batch, layers, any]: the similarities, or the summaries.
        self._measured: dict[str, Floats] = {}

    def add_trees(self, first_layer: int, heads: Heads) -> None:
        """Add the `heads` [layers, batch, n] of consecutive layers."""
        self._heads[first_layer : first_layer + len(heads)] = heads

    def add_states(self, first_layer: int, states: States) -> None:
        """Add the finite `states` [layers, batch, n, d] of consecutive layers, after their trees.

        A metric that keeps states compares only layers that are added together.
        """
        step = _MOST_ADJACENT_LAYERS - 1 if self._adjacent else len(states)
        for start in range(0, max(len(states) - 1, 1), step):
            self._measure(first_layer + start, states[start : start + step + 1])

    def _mask(self, metric: Metric) -> Array:
        return self._content if metric.reads_content else self._tokens

    def _measure(self, first_layer: int, states: States) -> None:
        span = slice(first_layer, first_layer + len(states))
        layers = Layers(states, self._tokens, self._heads[span], self._threads)
        measures = {
            metric.name: (metric.summarise or metric.compare, self._mask(metric))
            for metric in self._metrics
            if metric.compare
        }
        for name, found in measure_all(layers, measures).items():
            is_square = METRIC_BY_NAME[name].keeps_states
            if name not in self._measured:
                columns = len(self._heads) if is_square else found.shape[2]
                self._measured[name] = np.full((len(found), len(self._heads), columns), np.nan)
            self._measured[name][:, span, span if is_square else slice(None)] = found

    def trees(self, row: int) -> Heads:
        """Return one sample's heads [layers, n]."""
        return self._heads[:, row, : self._lengths[row]].copy()

    def similarity(self, row: int) -> dict[str, Floats]:
        """Return one sample's [layers, layers] matrix for each metric. It needs no device."""
        return {metric.name: self._matrix(metric, row) for metric in self._metrics}

    def influence(self, row: int) -> dict[str, Floats]:
        return {name: influence_of(matrix) for name, matrix in self.similarity(row).items()}

    def _matrix(self, metric: Metric, row: int) -> Floats:
        layers = np.arange(len(self._heads))
        if self._mask(metric)[row].sum() < metric.min_tokens:
            return np.full((len(layers), len(layers)), np.nan)
        if metric.distance is not None:
            matrix = self._edit_similarity(list(self.trees(row)), metric.distance)
        else:
            matrix = self._measured[metric.name][row]
        if metric.summarise and metric.compare:
            one_token = np.ones((1, 1), bool)
            summaries = Layers(matrix[:, None, None], one_token, self._heads, self._threads)
            matrix = np.asarray(metric.compare(summaries)[0])
        # Rounding must not show as asymmetry, or as a value past the ends of the range.
        matrix = np.clip((matrix + matrix.T) / 2, -1, 1)
        np.fill_diagonal(matrix, 1)
        if self._adjacent:
            matrix[abs(layers[:, None] - layers) > 1] = np.nan
        return matrix

    def _edit_similarity(self, trees: list[Heads], distance: _core.Distance) -> Floats:
        if self._adjacent:
            earlier = np.arange(len(trees) - 1, dtype=np.int64)
            pairs = np.stack([earlier, earlier + 1], axis=1)
            found = _core.tree_distances(trees, pairs, distance, self._threads)
            distances = np.diag(found, 1) + np.diag(found, -1)
        else:
            distances = distance_matrix(trees, distance, self._threads)
        edges = len(trees[0]) - 1
        return 1 - distances / max(2 * edges, 1)


def layer_similarity(
    states: ArrayLike, metric: str, *, heads: ArrayLike | None = None, threads: int | None = None
) -> Floats:
    """Compute the similarity of every two layers of one sample.

    Parameters
    ----------
    states : array, shape [layers, n, d]
    metric : str
        One of `METRICS`.
    heads : int array, shape [layers, n], optional
        Trees already built; by default, the forward trees of `states`. Tokens that they mark as
        padding are left out.
    threads : int, optional
        By default, the CPUs that the process may use.

    Returns
    -------
    float64 array, shape [layers, layers]
        Symmetric, in [-1, 1].

    Examples
    --------
    >>> layer = np.random.default_rng(0).normal(size=(10, 8))
    >>> sl.layer_similarity([layer, -layer], "cos-base").round(2)
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    return _compare(states, metric, heads, threads, adjacent=False)


def layer_influence(
    states: ArrayLike, metric: str, *, heads: ArrayLike | None = None, threads: int | None = None
) -> Floats:
    """Compute each block's influence: 1 minus the similarity of the layers before and after it.

    Parameters
    ----------
    states, metric, heads, threads
        As in `layer_similarity`. Only neighbouring layers are compared.

    Returns
    -------
    float64 array, shape [layers - 1]

    Examples
    --------
    >>> layer = np.random.default_rng(0).normal(size=(10, 8))
    >>> sl.layer_influence([layer, layer, -layer], "cos-base").round(2)
    array([0., 2.])
    """
    return influence_of(_compare(states, metric, heads, threads, adjacent=True))


def _given_trees(heads: ArrayLike, states: States) -> Heads:
    layers, tokens, _ = states.shape
    array = as_array(heads, "heads")
    trees = as_trees(array)
    if array.shape != (layers, tokens) or len({len(tree) for tree in trees}) > 1:
        raise ValueError(f"heads must be {layers} trees over the same {tokens} tokens")
    return np.stack(trees)


def _compare(
    states: ArrayLike, name: str, heads: ArrayLike | None, threads: int | None, *, adjacent: bool
) -> Floats:
    check_choice(name, METRICS, "metric")
    metric = METRIC_BY_NAME[name]
    states = as_states(states)
    if states.ndim != 3 or len(states) == 0:
        raise ValueError(f"states must have shape [layers, tokens, width], not {[*states.shape]}")
    check_state_shape(states)

    trees = None if heads is None else _given_trees(heads, states)[:, None]
    tokens = states.shape[1] if trees is None else trees.shape[2]
    if tokens < metric.min_tokens:
        raise ValueError(f"{metric.title} needs at least {metric.min_tokens} tokens, not {tokens}")
    batch = states[:, None, :tokens]
    if trees is None and not metric.keeps_states:
        trees = checked_trees(TreeRule(), batch, [tokens], 0, threads)
    else:
        for layer, rows in enumerate(batch):
            check_finite(rows, [tokens], layer)
    comparison = LayerComparison([name], len(states), [tokens], adjacent=adjacent, threads=threads)
    if trees is not None:
        comparison.add_trees(0, trees)
    comparison.add_states(0, batch)
    return comparison.similarity(0)[name]
