"""`analyze_states`: an analysis of states that the caller already has. It needs NumPy alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._arrays import as_array, as_states, cast_to, is_tensor, namespace
from structlens_fast._checks import check_choice, thread_count
from structlens_fast._types import Array, Floats, States
from structlens_fast.about import provenance
from structlens_fast.analysis.result import Analysis
from structlens_fast.analysis.sample import Sample
from structlens_fast.layers.metrics import as_metrics, notice_too_short, refuse_too_long
from structlens_fast.layers.similarity import LayerComparison, checked_trees
from structlens_fast.trees.forward import check_state_shape
from structlens_fast.trees.token_trees import TreeRule

_SHAPE = "[layers, tokens, width]"

_CLEARLY_LESS = 0.8
_COMPARED_TOKENS = 16


def _outliers(states: States) -> Floats:
    """Return each layer's token with the largest share of the variance, and that share or NaN."""
    xp = namespace(states)
    with np.errstate(all="ignore"):  # states past the range of float32 give NaN
        by_layer = []
        for layer in states:
            rows = cast_to(layer, "float32")
            centred = rows - rows.mean(0)
            by_layer.append(xp.einsum("ik,ik->i", centred, centred))
        squares = as_array(xp.stack(by_layer), "states")
        return np.stack([squares.argmax(1), squares.max(1) / squares.sum(1)], 1, dtype=np.float64)


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def _dimensions(value: object) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_dimensions(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


def _looks_like_layers_of_a_batch(entries: list[ArrayLike]) -> bool:
    """Tell whether the last tokens change less from entry to entry than along each first axis.

    In a residual stream, they change less from layer to layer than from text to text.
    """
    shapes = {getattr(entry, "shape", ()) for entry in entries}
    shape: tuple[int, ...] = shapes.pop() if len(shapes) == 1 else ()
    if len(entries) < 2 or len(shape) != 3 or shape[0] < 2 or 0 in shape:
        return False
    with np.errstate(all="ignore"):
        ends = [cast(Array, entry)[:, -_COMPARED_TOKENS:] for entry in entries]
        last = np.array([as_array(end, "states") for end in ends], float)
        last /= np.linalg.norm(last, axis=-1, keepdims=True)
        between_entries = np.mean(np.diff(last, axis=0) ** 2)
        within_entries = np.mean(np.diff(last, axis=1) ** 2)
    return bool(0 < between_entries < _CLEARLY_LESS * within_entries)


def _each_sample(states: object) -> Iterator[object]:
    if _is_array(states) and _dimensions(states) != 3:
        raise ValueError(
            f"states must have shape {_SHAPE}, not {list(np.shape(cast(ArrayLike, states)))}; "
            "give several samples as a list of such arrays. For stacked hidden_states, which are "
            "[layers, batch, tokens, width], that is list(states.swapaxes(0, 1))"
        )
    if not isinstance(states, Iterable) or isinstance(states, str) or hasattr(states, "keys"):
        raise TypeError(f"states must be an array or a list of them, not {type(states).__name__}")
    if _dimensions(states) == 3:
        return iter([states])
    if isinstance(states, tuple) and states and is_tensor(states[0]):
        # transformers' hidden_states look like this, with the layers first and the batch second.
        raise ValueError(
            "a tuple of tensors may hold layers or samples; give samples as a list, and "
            "hidden_states as list(torch.stack(hidden_states, dim=1))"
        )
    if isinstance(states, list) and _looks_like_layers_of_a_batch(states):
        raise ValueError(
            "the entries of this list look like the layers of a batch; give hidden_states as "
            "list(torch.stack(hidden_states, dim=1)), or samples that are so alike as iter(samples)"
        )
    return iter(states)


def _layers_of(sample: object) -> States:
    if _dimensions(sample) != 3:
        raise ValueError(f"its states must have shape {_SHAPE}")
    layers = [as_states(layer) for layer in cast(Iterable[ArrayLike], sample)]
    if len(layers) < 2:
        raise ValueError(f"it needs at least 2 layers, as the first axis of {_SHAPE}")
    if len({tuple(layer.shape) for layer in layers}) > 1:
        raise ValueError("its layers differ in shape")
    check_state_shape(layers[0])
    if _is_array(sample):
        return as_states(cast(ArrayLike, sample))
    tensors = [layer for layer in layers if is_tensor(layer)]
    if len(tensors) == len(layers):  # which may be on several devices
        return namespace(tensors[0]).stack([layer.to(tensors[0].device) for layer in tensors])
    return np.stack([as_array(layer, "states") for layer in layers])


def _labels(tokens: Sequence[str] | None, count: int) -> list[str]:
    if tokens is None:
        return [str(index) for index in range(count)]
    if isinstance(tokens, str) or not all(isinstance(token, str) for token in tokens):
        raise ValueError("its tokens must be a list of strings")
    if len(tokens) != count:
        raise ValueError(f"it has states for {count:,} tokens, but {len(tokens):,} tokens")
    return list(tokens)


def _sample(layers: States, labels: list[str], comparison: LayerComparison) -> Sample:
    has_spaces = any(label.startswith(" ") for label in labels)
    pieces = None if has_spaces else [f" {label}" for label in labels]
    similarity = comparison.similarity(0)
    return Sample(
        labels, comparison.trees(0), similarity, outliers=_outliers(layers), pieces=pieces
    )


def analyze_states(
    states: ArrayLike | Iterable[ArrayLike],
    *,
    tokens: Sequence[str] | Sequence[Sequence[str]] | None = None,
    metrics: str | Iterable[str] | None = None,
    pairs: str = "all",
    direction: str = "forward",
    name: str = "states",
    threads: int | None = None,
) -> Analysis:
    """Analyse hidden states that you already have, such as cached activations. This needs no torch.

    Parameters
    ----------
    states : array of shape [layers, n, d], or a list of them
        Each array is one sample, without padding. A generator can make them one at a time.
    tokens : list of str, or one such list for each sample, optional
        The tokens' labels. Equal strings count as copies of one token. By default the indices.
    metrics, pairs, direction, threads
        As in `analyze`.
    name : str
        The title of the report.

    Returns
    -------
    Analysis

    Examples
    --------
    >>> states = np.random.default_rng(0).normal(size=(3, 10, 8))
    >>> sl.analyze_states(states, metrics="edge-edit")
    Analysis('states', 1 samples, 3 layers, metrics=['edge-edit'])
    """
    chosen = as_metrics(metrics)
    check_choice(pairs, ("all", "adjacent"), "pairs")
    rule = TreeRule(direction)
    thread_count(threads)
    given = None if tokens is None else list(tokens)
    if given and isinstance(given[0], str):
        given = [cast(Sequence[str], tokens)]

    samples: list[Sample] = []
    for index, each in enumerate(_each_sample(states)):
        if given is not None and index == len(given):
            raise ValueError(f"there are more samples than the {len(given)} lists of tokens")
        try:
            layers = _layers_of(each)
            if samples and len(layers) != len(samples[0].heads):
                raise ValueError(f"it has {len(layers)} layers, and not {len(samples[0].heads)}")
            refuse_too_long(chosen, len(layers[0]))
            labels = _labels(None if given is None else given[index], len(layers[0]))
            lengths = [len(labels)]
            comparison = LayerComparison(
                chosen, len(layers), lengths, adjacent=pairs == "adjacent", threads=threads
            )
            comparison.add_trees(0, checked_trees(rule, layers[:, None], lengths, 0, threads))
            comparison.add_states(0, layers[:, None])
            samples.append(replace(_sample(layers, labels, comparison), id=str(index)))
        except ValueError as error:
            raise ValueError(f"sample {index}: {error}") from error
    if not samples:
        raise ValueError("there are no states")
    if given is not None and len(given) != len(samples):
        raise ValueError(f"there are {len(samples)} samples, but {len(given)} lists of tokens")
    notice_too_short(chosen, [len(sample.tokens) for sample in samples])
    settings = {"model": str(name), "metrics": list(chosen), "pairs": pairs, "direction": direction}
    return Analysis(samples, settings, provenance=provenance({}))
