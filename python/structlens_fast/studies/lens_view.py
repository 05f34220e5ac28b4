"""What each layer predicts for one text (appendix D, Figure 13)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from structlens_fast.data.texts import as_texts
from structlens_fast.layers.islands import find_islands
from structlens_fast.layers.similarity import LayerComparison
from structlens_fast.models.lens import Lens
from structlens_fast.models.loading import Loaded, evaluating
from structlens_fast.models.tokens import encode_ends, readable_tail, token_texts
from structlens_fast.studies.analysis import Method
from structlens_fast.trees.inputs import Floats


@dataclass(frozen=True, repr=False)
class LensView:
    """`predictions` and `probabilities` are [layers, tokens], for the text's last `tokens`.

    `answer_layer` is the first from which the top prediction after the text is always a label.
    """

    model: str
    tuned: bool
    tokens: list[str]
    predictions: list[list[str]]
    probabilities: Floats
    borders: list[int]
    answer_layer: int | None


def edge_islands(threads: int | None) -> Method:
    return Method(("edge-edit",), threads=threads)


def borders_of(comparison: LayerComparison, k: int, seed: int) -> list[int]:
    similarity = comparison.finish()["edge-edit"]
    if (similarity == 1).all():  # one or two tokens have only one tree, so there are no islands
        return []
    return find_islands(similarity, min(k, len(similarity)), seed=seed).borders


def view_through_lens(
    loaded: Loaded,
    text: str,
    tuned: str | None,
    *,
    last: int,
    labels: list[str],
    k: int,
    seed: int,
    chat: bool,
    threads: int | None,
) -> LensView:
    model, tokenizer = loaded.model, loaded.tokenizer
    (ids,) = encode_ends(model, tokenizer, as_texts(text), None, chat)
    lens, method = Lens(model, tuned), edge_islands(threads)
    comparison, best = method.comparison(), []
    with evaluating(model, threads):
        for layer, states in enumerate(lens.states([ids])):
            method.add_layer(comparison, layer, states[0])
            best.append(lens(states[0, -last:], layer).softmax(-1).max(-1))
    predictions = [token_texts(tokenizer, top.indices.tolist()) for top in best]
    unlabelled = [i for i, row in enumerate(predictions) if row[-1].strip(" ([") not in labels]
    answer_layer: Any = max(unlabelled, default=-1) + 1
    return LensView(
        loaded.name,
        tuned is not None,
        ["(start)"] if model.config.is_encoder_decoder else readable_tail(tokenizer, ids, last),
        predictions,
        np.array([top.values.tolist() for top in best]),
        borders_of(comparison, k, seed),
        answer_layer if answer_layer < len(predictions) else None,
    )
