"""The costs, and how to reach a node's children."""

from __future__ import annotations

from collections.abc import Iterable

from structlens_fast.compat._edits import UserNode


class Config:
    """Subclass it. By default each edit costs 1, and nodes have a `name` and `children`."""

    valuecls: type = int

    def delete(self, node: UserNode) -> float:
        return 1

    def insert(self, node: UserNode) -> float:
        return 1

    def rename(self, node1: UserNode, node2: UserNode) -> float:
        return 1 if node1.name != node2.name else 0

    def children(self, node: UserNode) -> Iterable[UserNode]:
        return getattr(node, "children", [])

    def mapping_cost(self, mapping: Iterable[tuple[UserNode, UserNode]]) -> float:
        """Add up the costs of the edits in a mapping."""

        def cost_of(first: UserNode, second: UserNode) -> float:
            if second is None:
                return self.delete(first)
            return self.insert(second) if first is None else self.rename(first, second)

        return sum(cost_of(*edit) for edit in mapping)


class PerEditOperationConfig(Config):
    """One cost for each kind of edit. Equal names are free."""

    def __init__(self, del_cost: float, ins_cost: float, ren_cost: float) -> None:
        self.del_cost = del_cost
        self.ins_cost = ins_cost
        self.ren_cost = ren_cost

    def delete(self, node: UserNode) -> float:
        return self.del_cost

    def insert(self, node: UserNode) -> float:
        return self.ins_cost

    def rename(self, node1: UserNode, node2: UserNode) -> float:
        return self.ren_cost if node1.name != node2.name else 0
