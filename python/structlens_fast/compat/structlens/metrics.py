"""Distances between trees, as the authors' package defines them."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike

from structlens_fast._arrays import as_array
from structlens_fast.compat.structlens.core import SpanningTree
from structlens_fast.trees.edit import tree_edit_distance
from structlens_fast.trees.heads import as_tree

Labels: TypeAlias = Sequence[Hashable] | None


def ted(
    parents1: ArrayLike,
    parents2: ArrayLike,
    labels1: Labels = None,
    labels2: Labels = None,
    logger: logging.Logger | None = None,
) -> int:
    """Return the top-down tree edit distance. Labels default to indices."""
    return tree_edit_distance(
        parents1, parents2, labels_a=labels1, labels_b=labels2, method="top-down"
    )


def edge_edit(parents1: ArrayLike, parents2: ArrayLike) -> int:
    """Count the nodes whose head differs."""
    a = as_array(parents1, "parents1")
    b = as_array(parents2, "parents2")
    if a.shape != b.shape:
        raise ValueError(f"the trees must have the same length, not {a.size} and {b.size}")
    return int((a != b).sum())


class StructLensDistance:
    """`ted` and `edge_edit` on SpanningTree objects."""

    def __init__(self, logger: logging.Logger | None = None) -> None:
        self.logger = logger or logging.getLogger(__name__)

    def ted(
        self,
        spanning_tree1: SpanningTree,
        spanning_tree2: SpanningTree,
        labels1: Labels = None,
        labels2: Labels = None,
    ) -> int:
        return ted(spanning_tree1.argmax_heads, spanning_tree2.argmax_heads, labels1, labels2)

    def edge_edit(self, spanning_tree1: SpanningTree, spanning_tree2: SpanningTree) -> int:
        return edge_edit(spanning_tree1.argmax_heads, spanning_tree2.argmax_heads)


def parent_array_to_tree(parents: ArrayLike) -> tuple[int | None, list[list[int]]]:
    """Return the root, or None if there is none, and each node's children."""
    root = None
    heads = as_array(parents, "parents").tolist()
    children: list[list[int]] = [[] for _ in heads]
    for node, parent in enumerate(heads):
        if parent == node:
            if root is not None:
                raise ValueError(f"there are several roots, among them nodes {root} and {node}")
            root = node
        elif 0 <= parent < len(children):
            children[parent].append(node)
        elif parent != -1:
            raise ValueError(f"node {node} has parent {parent}, which is out of range")
    return root, children


def count_subtree_sizes(n: int, root: int, children: Sequence[Sequence[int]]) -> list[int]:
    """Count the nodes in each node's subtree."""
    order = [root]
    sizes = [0] * n
    for node in order:
        order.extend(children[node])
        if len(order) > n:
            raise ValueError("children must describe a tree, but a node is reached twice")
    for node in reversed(order):
        sizes[node] = 1 + sum(sizes[child] for child in children[node])
    return sizes


def convert_tree_format(parents: ArrayLike) -> tuple[int, list[list[int]], list[int]]:
    """Return the root, each node's children and each subtree's size."""
    as_tree(parents, "parents")
    root, children = parent_array_to_tree(parents)
    assert root is not None
    return root, children, count_subtree_sizes(len(children), root, children)
