"""Edit distances and scripts of nested objects, for the libraries whose costs take nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from structlens_fast._types import Heads
from structlens_fast.trees.costs import (
    EditCosts,
    Label,
    RenameFunction,
    WeightedTree,
    Weights,
    as_numbers,
    checked_costs,
    weights_of,
)
from structlens_fast.trees.edit import tree_edit_distance, tree_edit_mapping
from structlens_fast.trees.labels import as_labelled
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
        """Ask for the costs of nodes, since equal nodes may differ in cost."""
        deletes = as_numbers([delete(node) for node in self.nodes_a], "delete")
        inserts = as_numbers([insert(node) for node in self.nodes_b], "insert")
        function = RenameFunction(rename, self.nodes_a, self.nodes_b)
        weights = Weights(
            [WeightedTree.by_node(self.heads_a, checked_costs(deletes, "delete"))],
            [WeightedTree.by_node(self.heads_b, checked_costs(inserts, "insert"))],
            function.for_the_kernel(),
        )
        are_whole = "f" not in (deletes.dtype.kind, inserts.dtype.kind)
        return Problem(self, weights, is_whole=lambda: are_whole and function.is_whole)

    def with_labels(
        self, labels_a: list[Label], labels_b: list[Label], costs: EditCosts | None = None
    ) -> Problem:
        """Compare the nodes by their labels. By default, each edit costs 1."""
        if costs is None:
            return Problem(self, None, labels_a, labels_b)
        first = as_labelled(self.heads_a, labels_a, "a")
        second = as_labelled(self.heads_b, labels_b, "b")
        are_whole = all(isinstance(cost, Integral) for cost in vars(costs).values())
        return Problem(self, weights_of(costs, [first], [second]), is_whole=lambda: are_whole)


@dataclass(frozen=True)
class Problem:
    """The arguments of the kernels: `weights`, or labels with unit costs.

    `is_whole` tells whether every cost so far was an integer.
    """

    pair: Pair
    weights: Weights | None
    labels_a: Sequence[Label] = ()
    labels_b: Sequence[Label] = ()
    is_whole: Callable[[], bool] = lambda: True

    def distance(self) -> float:
        if self.weights is not None:
            return self.weights.distances().item()
        heads = (self.pair.heads_a, self.pair.heads_b)
        return tree_edit_distance(*heads, labels_a=self.labels_a, labels_b=self.labels_b)

    def _mapping(self) -> tuple[float, Heads]:
        if self.weights is not None:
            return self.weights.mapping()
        heads = (self.pair.heads_a, self.pair.heads_b)
        return tree_edit_mapping(*heads, labels_a=self.labels_a, labels_b=self.labels_b)

    def script(self) -> tuple[float, list[Edit]]:
        """Return the distance and an edit for every node, in the postorder of both trees."""
        distance, kept = self._mapping()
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
        """Tell whether pairing these nodes, which the script keeps, costs nothing."""
        if self.weights is None:
            return bool(self.labels_a[first] == self.labels_b[second])
        (a,), (b,) = self.weights.firsts, self.weights.seconds
        return self.weights.renames.between(a.labels[first], b.labels[second]) == 0

    def nodes_of(self, edit: Edit) -> tuple[UserNode, UserNode]:
        first = None if edit.first is None else self.pair.nodes_a[edit.first]
        second = None if edit.second is None else self.pair.nodes_b[edit.second]
        return first, second


def are_plain(labels: Iterable[object]) -> bool:
    """Tell whether equal labels are interchangeable. 1 and 1.0 are not, nor are most objects."""
    return all(type(label) in (str, int, bytes, type(None)) for label in labels)
