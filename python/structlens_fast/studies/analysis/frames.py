"""The rows of `Analysis.to_pandas`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._checks import check_choice
from structlens_fast.layers.curves import EdgeKind, edge_kinds
from structlens_fast.report.frames import with_own_columns

if TYPE_CHECKING:
    import pandas

    from structlens_fast.studies.analysis.result import Sample

_KIND_NAMES = np.array([kind.name.lower() for kind in EdgeKind], dtype=object)


def _edges(sample: Sample) -> dict[str, ArrayLike]:
    layers, tokens = np.nonzero(sample.heads != np.arange(len(sample.tokens)))
    heads = sample.heads[layers, tokens]
    texts = np.array(sample.tokens, dtype=object)
    return {
        "layer": layers,
        "token": tokens,
        "head": heads,
        "token_text": texts[tokens],
        "head_text": texts[heads],
        "edge_kind": _KIND_NAMES[edge_kinds(sample.heads, sample.labels)[layers, tokens]],
    }


def _influences(sample: Sample) -> dict[str, ArrayLike]:
    return {"block": np.arange(len(sample.heads) - 1), **sample.influence}


def _summary(sample: Sample) -> dict[str, ArrayLike]:
    return {"token_count": [len(sample.tokens)]}


_COLUMNS_OF: dict[str, Callable[[Sample], dict[str, ArrayLike]]] = {
    "edges": _edges,
    "influence": _influences,
    "samples": _summary,
}


def samples_frame(samples: list[Sample], rows: str) -> pandas.DataFrame:
    check_choice(rows, _COLUMNS_OF, "rows")
    parts = [_COLUMNS_OF[rows](sample) for sample in samples]
    shared = [{"sample": i, "origin": x.source, "id": x.id} for i, x in enumerate(samples)]
    return with_own_columns(shared, [sample.fields for sample in samples], parts)
