"""Zhang-Shasha gives the same distance as the APTED algorithm, so that is what runs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from structlens_fast.compat._edits import Pair, Problem, UserNode, are_plain
from structlens_fast.compat.apted.config import Config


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
        costs = (config.delete, config.insert, config.rename)
        methods = tuple(getattr(cost, "__func__", None) for cost in costs)
        if methods == (Config.delete, Config.insert, Config.rename):
            names_a = [node.name for node in self._pair.nodes_a]
            names_b = [node.name for node in self._pair.nodes_b]
            if are_plain([*names_a, *names_b]):
                return Problem(self._pair, None, names_a, names_b)
        return self._pair.with_node_costs(*costs)

    def _keep(self, distance: float) -> float:
        is_whole = self._problem.is_whole and math.isfinite(distance)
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
