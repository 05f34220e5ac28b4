"""Exact, fast spanning trees and tree edit distances for studying and pruning language models."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from structlens_fast.about import __version__, build_info, needs_extra
from structlens_fast.analysis.diff.result import Diff, ModelPair
from structlens_fast.analysis.diff.run import diff
from structlens_fast.analysis.result import Analysis
from structlens_fast.analysis.sample import Sample
from structlens_fast.analysis.states import analyze_states
from structlens_fast.analysis.syntax.result import Syntax
from structlens_fast.data.corpus import Corpus, read_corpus
from structlens_fast.data.prompts import prompts_of
from structlens_fast.evaluation.confidence.result import Confidence
from structlens_fast.evaluation.result import Evaluation, Score
from structlens_fast.feedback import Notice
from structlens_fast.layers.curves import prediction_depth
from structlens_fast.layers.islands import IslandContrast, Islands, find_islands, island_contrast
from structlens_fast.layers.metrics import METRICS
from structlens_fast.layers.similarity import layer_influence, layer_similarity
from structlens_fast.lenses.dynamics.result import Dynamics
from structlens_fast.results import load
from structlens_fast.trees.arborescence import max_arborescence
from structlens_fast.trees.costs import EditCosts
from structlens_fast.trees.edges import edge_diff, edge_edit_distance, edge_edit_matrix
from structlens_fast.trees.edit import (
    tree_edit_cdist,
    tree_edit_distance,
    tree_edit_mapping,
    tree_edit_matrix,
    tree_edit_similarity,
)
from structlens_fast.trees.forward import forward_trees
from structlens_fast.trees.nested import Tree
from structlens_fast.trees.points import euclidean_mst, single_linkage
from structlens_fast.trees.search import tree_edit_join, tree_edit_nearest
from structlens_fast.trees.subtrees import Subtree, count_frequent_subtrees, frequent_subtrees
from structlens_fast.trees.teds import teds
from structlens_fast.trees.undirected import maximum_spanning_tree, minimum_spanning_tree

if TYPE_CHECKING:
    from structlens_fast.analysis.run import analyze as analyze
    from structlens_fast.analysis.syntax.run import syntax as syntax
    from structlens_fast.evaluation.confidence.run import confidence as confidence
    from structlens_fast.evaluation.run import evaluate as evaluate
    from structlens_fast.lenses.dynamics.run import dynamics as dynamics
    from structlens_fast.lenses.lens import Lens as Lens
    from structlens_fast.lenses.run import train_lens as train_lens
    from structlens_fast.models.recording import record as record
    from structlens_fast.pruning.pruned_model import Pruned as Pruned
    from structlens_fast.pruning.removal import remove_blocks as remove_blocks
    from structlens_fast.pruning.removal import skip_blocks as skip_blocks
    from structlens_fast.pruning.run import prune as prune
    from structlens_fast.report.page import Report as Report
    from structlens_fast.report.result import build_report as build_report

# These need the [models] extra, so they are imported on first use and left out of `import *`.
_LAZY = {
    "Lens": "lenses.lens",
    "Pruned": "pruning.pruned_model",
    "Report": "report.page",
    "analyze": "analysis.run",
    "build_report": "report.result",
    "confidence": "evaluation.confidence.run",
    "dynamics": "lenses.dynamics.run",
    "evaluate": "evaluation.run",
    "prune": "pruning.run",
    "record": "models.recording",
    "remove_blocks": "pruning.removal",
    "skip_blocks": "pruning.removal",
    "syntax": "analysis.syntax.run",
    "train_lens": "lenses.run",
}

__all__ = [
    "METRICS",
    "Analysis",
    "Confidence",
    "Corpus",
    "Diff",
    "Dynamics",
    "EditCosts",
    "Evaluation",
    "IslandContrast",
    "Islands",
    "ModelPair",
    "Notice",
    "Sample",
    "Score",
    "Subtree",
    "Syntax",
    "Tree",
    "__version__",
    "analyze_states",
    "build_info",
    "count_frequent_subtrees",
    "diff",
    "edge_diff",
    "edge_edit_distance",
    "edge_edit_matrix",
    "euclidean_mst",
    "find_islands",
    "forward_trees",
    "frequent_subtrees",
    "island_contrast",
    "layer_influence",
    "layer_similarity",
    "load",
    "max_arborescence",
    "maximum_spanning_tree",
    "minimum_spanning_tree",
    "prediction_depth",
    "prompts_of",
    "read_corpus",
    "single_linkage",
    "teds",
    "tree_edit_cdist",
    "tree_edit_distance",
    "tree_edit_join",
    "tree_edit_mapping",
    "tree_edit_matrix",
    "tree_edit_nearest",
    "tree_edit_similarity",
]


def __dir__() -> list[str]:
    return sorted([*globals(), *_LAZY])


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("models"):
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
