"""The distances and the operations of zss."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, TypeAlias

from structlens_fast.compat._edits import Edit, Pair, Problem, UserNode, are_plain
from structlens_fast.compat.zss.simple_tree import Node
from structlens_fast.trees.costs import EditCosts, Label

Children: TypeAlias = Callable[[UserNode], Iterable[UserNode]]
LabelDistance: TypeAlias = Callable[[Label, Label], float]


@dataclass(repr=False)
class Operation:
    """`arg1` is a node of the first tree and `arg2` one of the second, or None."""

    remove: ClassVar[int] = 0
    insert: ClassVar[int] = 1
    update: ClassVar[int] = 2
    match: ClassVar[int] = 3

    type: int
    arg1: UserNode = None
    arg2: UserNode = None

    def __repr__(self) -> str:
        return f"<Operation {('Remove', 'Insert', 'Update', 'Match')[self.type]}>"


def _differ(a: Label, b: Label) -> int:
    return 0 if a == b else 1


@cache
def _default_label_distance() -> LabelDistance:
    """Choose the distance between labels by what is installed, as zss does."""
    for package, function in (("editdist", "distance"), ("editdistance", "eval")):
        with suppress(ImportError):
            return getattr(importlib.import_module(package), function)
    return _differ


def strdist(a: Label, b: Label) -> float:
    """Return the strings' edit distance if editdist or editdistance is installed, else 0 or 1."""
    return _default_label_distance()(a, b)


def _operation(problem: Problem, edit: Edit) -> Operation:
    if edit.first is None:
        kind = Operation.insert
    elif edit.second is None:
        kind = Operation.remove
    else:
        kind = Operation.match if problem.is_free(edit.first, edit.second) else Operation.update
    return Operation(kind, *problem.nodes_of(edit))


def _solve(problem: Problem, return_operations: bool) -> float | tuple[float, list[Operation]]:
    if not return_operations:
        return float(problem.distance())
    cost, edits = problem.script()
    return float(cost), [_operation(problem, edit) for edit in edits]


def simple_distance(
    A: UserNode,
    B: UserNode,
    get_children: Children = Node.get_children,
    get_label: Callable[[UserNode], Label] = Node.get_label,
    label_dist: LabelDistance | None = None,
    return_operations: bool = False,
) -> float | tuple[float, list[Operation]]:
    """Return the tree edit distance.

    Inserting a label x costs `label_dist("", x)`, and removing it costs `label_dist(x, "")`.

    By default `label_dist` is the strings' edit distance if editdist or editdistance is installed,
    and otherwise 0 or 1.
    """
    between = _default_label_distance()
    if label_dist is not None and label_dist is not strdist:
        between = label_dist
    pair = Pair(A, B, get_children)
    labels_a = [get_label(node) for node in pair.nodes_a]
    labels_b = [get_label(node) for node in pair.nodes_b]
    if not are_plain([*labels_a, *labels_b]):
        problem = pair.with_node_costs(
            lambda node: between(get_label(node), ""),
            lambda node: between("", get_label(node)),
            lambda a, b: between(get_label(a), get_label(b)),
        )
    elif between is _differ and "" not in labels_a and "" not in labels_b:
        problem = pair.with_labels(labels_a, labels_b)
    else:
        known = cache(between)
        costs = EditCosts(lambda label: known(label, ""), lambda label: known("", label), known)
        problem = pair.with_labels(labels_a, labels_b, costs)
    return _solve(problem, return_operations)


def distance(
    A: UserNode,
    B: UserNode,
    get_children: Children,
    insert_cost: Callable[[UserNode], float],
    remove_cost: Callable[[UserNode], float],
    update_cost: Callable[[UserNode, UserNode], float],
    return_operations: bool = False,
) -> float | tuple[float, list[Operation]]:
    """Return the tree edit distance with costs per node, and the operations if asked."""
    problem = Pair(A, B, get_children).with_node_costs(remove_cost, insert_cost, update_cost)
    return _solve(problem, return_operations)
