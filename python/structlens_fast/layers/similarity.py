"""Similarity between layers, and the influence of the blocks between them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from structlens_fast import _core
from structlens_fast.layers import vectors
from structlens_fast.trees.edit import distance_matrix
from structlens_fast.trees.forward import forward_trees, non_finite, state_shape
from structlens_fast.trees.inputs import (
    ArrayLike,
    Floats,
    Heads,
    as_array,
    as_trees,
    check_choice,
    is_tensor,
)

METRICS = ("cka", "cos-base", "cos-struct", "tree-edit", "edge-edit")
TREE_METRICS = frozenset({"cos-struct", "tree-edit", "edge-edit"})
_ON_STATES = {"cka": vectors.linear_cka, "cos-base": vectors.mean_cosines}
_ON_TREES = {"tree-edit": _core.Distance.ZHANG_SHASHA, "edge-edit": _core.Distance.EDGES}


def as_metrics(metrics: str | Iterable[str] | None) -> tuple[str, ...]:
    """Checked metric names in their usual order. None means all five."""
    names = METRICS if metrics is None else [metrics] if isinstance(metrics, str) else list(metrics)
    for name in names:
        check_choice(name, METRICS, "metric")
    if not names:
        raise ValueError(f"no metric was chosen; choose from {', '.join(METRICS)}")
    return tuple(name for name in METRICS if name in names)


def check_finite(states: Any, layer: int) -> None:
    if not np.isfinite([float(states.min()), float(states.max())]).all():
        finite = as_array(vectors.namespace(states).isfinite(states).all(1), "states")
        raise non_finite(layer, int(finite.argmin()))


class LayerComparison:
    """Takes one sample's layers as they are produced, and keeps only what its metrics need.

    With `adjacent`, that is never more than the previous layer, and the similarities of layers that
    are not neighbours are NaN. So is all of CKA when there are too few tokens for it.
    """

    def __init__(self, metrics: Iterable[str], adjacent: bool, threads: int | None) -> None:
        self.metrics, self.adjacent, self.threads = tuple(metrics), adjacent, threads
        self.trees: list[Heads] = []
        self._count = 0
        self._states: list[Any] = []
        self._aggregates: list[Any] = []
        self._steps: dict[str, list[float]] = {m: [] for m in self.metrics if m in _ON_STATES}

    def add(self, states: Any, heads: Heads | None) -> None:
        """Takes the next layer's finite states [n, d], which must not change afterwards."""
        self._count += 1
        if is_tensor(states) and states.device.type == "mps":  # which has no float64
            states = states.cpu()
        if heads is not None:
            self.trees.append(heads)
            if "cos-struct" in self.metrics:
                self._aggregates.append(vectors.root_aggregate(states, heads))
        if self._steps:
            self._states.append(_beside(states, self._states))
        if self.adjacent and len(self._states) == 2:
            for metric, steps in self._steps.items():
                steps.append(self._compare_states(metric)[0, 1])
            self._states = [states]

    def finish(self) -> dict[str, Floats]:
        """Each metric's [layers, layers] similarity."""
        return {metric: self._similarity(metric) for metric in self.metrics}

    def _compare_states(self, metric: str) -> Floats:
        if metric == "cka" and len(self._states[0]) < vectors.CKA_MIN_TOKENS:
            return np.full((len(self._states),) * 2, np.nan)
        return _ON_STATES[metric](self._states)

    def _similarity(self, metric: str) -> Floats:
        if metric in _ON_TREES:
            raw = distance_matrix(
                self.trees, _ON_TREES[metric], self.threads, adjacent=self.adjacent
            )
            matrix = 1 - raw / max(2 * (len(self.trees[0]) - 1), 1)
        elif metric == "cos-struct":
            matrix = vectors.mean_cosines([as_array(row, "states") for row in self._aggregates])
        elif self.adjacent:
            matrix = np.diag(self._steps[metric], 1) + np.diag(self._steps[metric], -1)
        else:
            matrix = self._compare_states(metric)
        matrix = np.clip((matrix + matrix.T) / 2, -1, 1)
        np.fill_diagonal(matrix, np.nan if np.isnan(matrix).any() else 1)
        if self.adjacent:
            index = np.arange(self._count)
            matrix[abs(index[:, None] - index) > 1] = np.nan
        return matrix


def _beside(states: Any, earlier: list[Any]) -> Any:
    """A model may be spread over several devices, but layers are compared on one."""
    return states.to(earlier[0].device) if earlier and is_tensor(states) else states


def influence_of(similarity: Floats) -> Floats:
    """Block i's influence is 1 - similarity(layer i, layer i + 1) (Eq. 12-15)."""
    return 1 - similarity.diagonal(1)


def layer_similarity(
    states: ArrayLike, metric: str, *, heads: ArrayLike = None, threads: int | None = None
) -> Floats:
    """The similarity of every two layers of one sample.

    Parameters
    ----------
    states : array, shape [layers, n, d]
    metric : {"cka", "cos-base", "cos-struct", "tree-edit", "edge-edit"}
    heads : int array, shape [layers, n], optional
        Trees already built; by default, the forward trees of `states`. Tokens that they mark as
        padding are left out.
    threads : int, optional
        For the tree kernels. Matrix products follow NumPy's or torch's own setting.

    Returns
    -------
    float64 array, shape [layers, layers]
        Symmetric, in [-1, 1].
    """
    return _compare(states, metric, heads, False, threads)


def layer_influence(
    states: ArrayLike, metric: str, *, heads: ArrayLike = None, threads: int | None = None
) -> Floats:
    """Each block's influence: 1 minus the similarity of the layers before and after it.

    Takes the arguments of `layer_similarity`, and compares neighbouring layers only.

    Returns
    -------
    float64 array, shape [layers - 1]
    """
    return influence_of(_compare(states, metric, heads, True, threads))


def _compare(states: Any, metric: str, heads: Any, adjacent: bool, threads: int | None) -> Floats:
    check_choice(metric, METRICS, "metric")
    states = states.detach() if is_tensor(states) else as_array(states, "states")
    if states.ndim != 3 or not len(states):
        raise ValueError(f"states must have shape [layers, tokens, width], not {[*states.shape]}")
    _, n, _ = state_shape(states)
    trees: Any = [None] * len(states)
    if heads is not None:
        trees = as_trees(heads)
        if len(trees) != len(states) or len(heads[0]) != n or len(set(map(len, trees))) > 1:
            raise ValueError(f"heads must be {len(states)} trees over the same {n} tokens")
        n = len(trees[0])
    elif metric in TREE_METRICS:
        trees = forward_trees(states, threads=threads)
    if metric == "cka" and n < vectors.CKA_MIN_TOKENS:
        raise ValueError(f"CKA needs at least {vectors.CKA_MIN_TOKENS} tokens, not {n}")
    comparison = LayerComparison([metric], adjacent, threads)
    for index, tree in enumerate(trees):
        check_finite(states[index, :n], index)
        comparison.add(states[index, :n], tree)
    return comparison.finish()[metric]
