"""Zhang-Shasha gives the same distance as the APTED algorithm, so that is what runs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from structlens_fast.compat._edits import Pair, Problem, UserNode, are_plain
from structlens_fast.compat.apted.config import Config
from structlens_fast.trees.costs import EditCosts

# The classes, ours or apted's own, whose methods need not be called, and their costs' attributes.
_CONSTANT_CONFIGS = {
    "apted.config.Config": (),
    "apted.config.PerEditOperationConfig": ("del_cost", "ins_cost", "ren_cost"),
}


def _owner_of_costs(config: Config) -> str:
    """Name the class that alone decides the costs, as apted names it. Without one, return ""."""
    owners = set()
    for name in ("delete", "insert", "rename"):
        method = getattr(config, name)
        path = f"{getattr(method, '__module__', '')}.{getattr(method, '__qualname__', '')}"
        owners.add(path.removeprefix("structlens_fast.compat.").removesuffix(f".{name}"))
    # apted's own rename calls that of the next base class, which may be a caller's.
    renaming_classes = [base for base in type(config).__mro__ if "rename" in vars(base)]
    is_plain = len(owners) == 1 and len(renaming_classes) <= len(_CONSTANT_CONFIGS)
    return owners.pop() if is_plain else ""


class NodeIndexer(NamedTuple):
    """The part of apted's index of a tree that its users read."""

    tree_size: int


class APTED:
    """One pair of trees. `result` and `mapping` hold the answers once they are computed."""

    def __init__(self, tree1: UserNode, tree2: UserNode, config: Config | None = None) -> None:
        self.config = config or Config()
        self.result: float | None = None
        self.mapping: list[tuple[UserNode, UserNode]] | None = None
        self._pair = Pair(tree1, tree2, self.config.children)

    @property
    def it1(self) -> NodeIndexer:
        return NodeIndexer(len(self._pair.nodes_a))

    @property
    def it2(self) -> NodeIndexer:
        return NodeIndexer(len(self._pair.nodes_b))

    @cached_property
    def _problem(self) -> Problem:
        config = self.config
        owner = _owner_of_costs(config)
        if owner in _CONSTANT_CONFIGS:
            names_a = [node.name for node in self._pair.nodes_a]
            names_b = [node.name for node in self._pair.nodes_b]
            if are_plain([*names_a, *names_b]):
                constants = [getattr(config, name) for name in _CONSTANT_CONFIGS[owner]]
                numbers = EditCosts(*constants) if constants else None
                if all(isinstance(cost, int | float) for cost in constants):
                    return self._pair.with_labels(names_a, names_b, numbers)
        return self._pair.with_node_costs(config.delete, config.insert, config.rename)

    def _keep(self, distance: float) -> float:
        is_whole = self._problem.is_whole() and math.isfinite(distance)
        self.result = int(distance) if is_whole else distance
        return self.result

    def compute_edit_distance(self) -> float:
        """Return the tree edit distance, as an int if every cost is an int."""
        return self._keep(self._problem.distance()) if self.result is None else self.result

    def compute_edit_mapping(self) -> list[tuple[UserNode, UserNode]]:
        """Return a pair for every node, from the roots down. None marks a missing side."""
        if self.mapping is None:
            distance, edits = self._problem.script()
            self._keep(distance)
            self.mapping = [self._problem.nodes_of(edit) for edit in reversed(edits)]
        return list(self.mapping)

    def mapping_cost(self, mapping: Iterable[tuple[UserNode, UserNode]]) -> float:
        return self.config.mapping_cost(mapping)
