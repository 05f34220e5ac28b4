"""Similarity between layers, and the influence of the blocks between them."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import ArrayLike

from structlens_fast._arrays import as_array, as_states
from structlens_fast._checks import check_choice
from structlens_fast._types import Floats, Heads, States
from structlens_fast.layers.comparison import LayerComparison, check_finite, influence_of
from structlens_fast.layers.metrics import METRIC_BY_NAME, METRICS
from structlens_fast.trees.forward import check_state_shape, forward_trees
from structlens_fast.trees.heads import as_trees


def layer_similarity(
    states: ArrayLike, metric: str, *, heads: ArrayLike | None = None, threads: int | None = None
) -> Floats:
    """The similarity of every two layers of one sample.

    Parameters
    ----------
    states : array, shape [layers, n, d]
    metric : str
        One of `METRICS`.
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
    return _compare(states, metric, heads, threads, adjacent=False)


def layer_influence(
    states: ArrayLike, metric: str, *, heads: ArrayLike | None = None, threads: int | None = None
) -> Floats:
    """Each block's influence: 1 minus the similarity of the layers before and after it.

    Takes the arguments of `layer_similarity`, and compares neighbouring layers only.

    Returns
    -------
    float64 array, shape [layers - 1]
    """
    return influence_of(_compare(states, metric, heads, threads, adjacent=True))


def _given_trees(heads: ArrayLike, states: States) -> list[Heads]:
    layers, tokens, _ = states.shape
    array = as_array(heads, "heads")
    trees = as_trees(array)
    if array.shape != (layers, tokens) or len({len(tree) for tree in trees}) > 1:
        raise ValueError(f"heads must be {layers} trees over the same {tokens} tokens")
    return trees


def _compare(
    states: ArrayLike, name: str, heads: ArrayLike | None, threads: int | None, *, adjacent: bool
) -> Floats:
    check_choice(name, METRICS, "metric")
    metric = METRIC_BY_NAME[name]
    states = as_states(states)
    if states.ndim != 3 or len(states) == 0:
        raise ValueError(f"states must have shape [layers, tokens, width], not {[*states.shape]}")
    check_state_shape(states)

    tokens = states.shape[1]
    trees: Sequence[Heads | None] = [None] * len(states)
    if heads is not None:
        given = _given_trees(heads, states)
        tokens = len(given[0])
        trees = given
    elif metric.reads == "trees":
        trees = list(forward_trees(states, threads=threads))
    if tokens < metric.min_tokens:
        raise ValueError(f"{metric.title} needs at least {metric.min_tokens} tokens, not {tokens}")

    comparison = LayerComparison([name], adjacent, threads)
    for layer, tree in enumerate(trees):
        rows = states[layer, :tokens]
        check_finite(rows[None], [tokens], layer)
        comparison.add(rows, tree)
    return comparison.similarity()[name]
