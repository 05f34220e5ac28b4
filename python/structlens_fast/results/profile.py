"""What can be said of one run from its trees alone, to set it beside others."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from structlens_fast._types import Floats
from structlens_fast.layers.across import changed_share, cross_similarity
from structlens_fast.layers.contrast import IslandContrast, contrast_if_defined
from structlens_fast.layers.intervals import Band, band_of
from structlens_fast.layers.islands import Islands, find_islands
from structlens_fast.results.analysis import Analysis
from structlens_fast.results.structure import StructureOptions
from structlens_fast.trees.chunks import chunk_cover


class Profile(NamedTuple):
    """The similarity, islands and contrast are by Edge-Edit."""

    similarity: Floats
    islands: Islands
    contrast: IslandContrast | None
    curves: dict[str, Band]


def profile_of(run: Analysis, options: StructureOptions) -> Profile:
    heads = [sample.heads for sample in run.samples]
    matrices = [cross_similarity(each, each, "edge-edit") for each in heads]
    chunks = [[chunk_cover(tree, options.chunk_size)[0].mean() for tree in each] for each in heads]
    changes = [np.append(np.nan, changed_share(each[:-1], each[1:])) for each in heads]
    mean = np.mean(matrices, axis=0)
    return Profile(
        similarity=mean,
        islands=find_islands(mean, min(options.k, len(mean)), seed=options.seed),
        contrast=contrast_if_defined(matrices, options.k, options.seed),
        curves={
            **run.edge_kinds,
            "chunk_share": band_of(np.array(chunks)),
            "new_heads": band_of(changes),
        },
    )
