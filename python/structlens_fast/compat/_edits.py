"""Edit distances and scripts of nested objects, for the libraries whose costs take nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from structlens_fast._types import Heads
from structlens_fast.trees.costs import EditCosts, as_numbers, cost_table
from structlens_fast.trees.edit import check_weighted, tree_edit_distance, tree_edit_mapping
from structlens_fast.trees.nested import flatten

#: A caller's own object, which only their functions understand.
UserNode: TypeAlias = Any


class Edit(NamedTuple):
    """Numbers of nodes. One is None where the other is inserted or deleted."""

    first: int | None
    second: int | None


def _postorder(heads: Heads) -> list[int]:
    """List the nodes in postorder, for a tree that is numbered in preorder."""
    order: list[int] = []
    path: list[int] = []
    for node, head in enumerate(heads.tolist()):
        while path and path[-1] != head:
            order.append(path.pop())
        path.append(node)
    return order + path[::-1]


class Pair:
    """Two trees, numbered in preorder."""

    def __init__(
        self, a: UserNode, b: UserNode, children: Callable[[UserNode], Iterable[UserNode]]
    ) -> None:
        self.heads_a, self.nodes_a = flatten(a, children)
        self.heads_b, self.nodes_b = flatten(b, children)

    def with_node_costs(
        self,
        delete: Callable[[UserNode], float],
        insert: Callable[[UserNode], float],
        rename: Callable[[UserNode, UserNode], float],
    ) -> Problem:
        """Ask for the cost of every pair of nodes, since equal nodes may differ in cost."""
        check_weighted([self.heads_a, self.heads_b])
        deletes = as_numbers([delete(node) for node in self.nodes_a], "delete")
        inserts = as_numbers([insert(node) for node in self.nodes_b], "insert")
        renames, is_whole = cost_table(rename, self.nodes_a, self.nodes_b)
        is_whole = is_whole and "f" not in (deletes.dtype.kind, inserts.dtype.kind)
        return Problem(self, EditCosts(deletes, inserts, renames), is_whole=is_whole)


@dataclass(frozen=True)
class Problem:
    """The arguments of the kernels. `is_whole` says that every cost was an integer."""

    pair: Pair
    costs: EditCosts | None
    labels_a: list[UserNode] | None = None
    labels_b: list[UserNode] | None = None
    is_whole: bool = True

    def distance(self) -> float:
        heads = (self.pair.heads_a, self.pair.heads_b)
        return tree_edit_distance(
            *heads, labels_a=self.labels_a, labels_b=self.labels_b, costs=self.costs
        )

    def script(self) -> tuple[float, list[Edit]]:
        """Return the distance and an edit for every node, in the postorder of both trees."""
        heads = (self.pair.heads_a, self.pair.heads_b)
        distance, kept = tree_edit_mapping(
            *heads, labels_a=self.labels_a, labels_b=self.labels_b, costs=self.costs
        )
        partners = dict(kept.tolist())
        seconds = iter(_postorder(self.pair.heads_b))
        edits = []
        for first in _postorder(self.pair.heads_a):
            partner = partners.get(first)
            if partner is not None:
                edits += [Edit(None, second) for second in iter(seconds.__next__, partner)]
            edits.append(Edit(first, partner))
        return distance, edits + [Edit(None, second) for second in seconds]

    def is_free(self, first: int, second: int) -> bool:
        """Tell whether pairing these nodes costs nothing."""
        if self.labels_a is None or self.labels_b is None:
            assert self.costs is not None
            return bool(np.asarray(self.costs.rename)[first, second] == 0)
        labels = (self.labels_a[first], self.labels_b[second])
        if self.costs is not None and callable(self.costs.rename):
            return self.costs.rename(*labels) == 0
        return labels[0] == labels[1]

    def nodes_of(self, edit: Edit) -> tuple[UserNode, UserNode]:
        first = None if edit.first is None else self.pair.nodes_a[edit.first]
        second = None if edit.second is None else self.pair.nodes_b[edit.second]
        return first, second


def are_plain(labels: Iterable[object]) -> bool:
    """Tell whether equal labels are interchangeable. 1 and 1.0 are not, nor are most objects."""
    return all(type(label) in (str, int, bytes, type(None)) for label in labels)
