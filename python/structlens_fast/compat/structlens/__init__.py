"""Replaces the authors' `structlens` 0.1.1, and follows it where it departs from the paper."""

from structlens_fast.compat.structlens.core import SpanningTree, StructLens, mst
from structlens_fast.compat.structlens.masking import create_masks
from structlens_fast.compat.structlens.metrics import StructLensDistance
from structlens_fast.compat.structlens.similarity import SimilarityFunction, l2_distance

__all__ = [
    "SimilarityFunction",
    "SpanningTree",
    "StructLens",
    "StructLensDistance",
    "create_masks",
    "l2_distance",
    "mst",
]
