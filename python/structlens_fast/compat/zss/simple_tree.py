"""A simple tree."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from structlens_fast.trees.costs import Label
from structlens_fast.trees.nested import flatten


class Node:
    """Nodes are equal if their labels are."""

    def __init__(self, label: Label, children: list[Node] | None = None) -> None:
        self.label = label
        self.children = children or []

    @staticmethod
    def get_children(node: Node) -> list[Node]:
        return node.children

    @staticmethod
    def get_label(node: Node) -> Label:
        return node.label

    def addkid(self, node: Node, before: bool = False) -> Node:
        """Add a last child, or a first one, and return this node."""
        self.children.insert(0 if before else len(self.children), node)
        return self

    def _preorder(self) -> list[Node]:
        return flatten(self, Node.get_children)[1]

    def get(self, label: Label) -> Node | None:
        """Find the first node with this label, in preorder."""
        return next((node for node in self._preorder() if node.label == label), None)

    def iter(self) -> Iterator[Node]:
        """Iterate over the subtree, breadth first."""
        waiting = deque([self])
        while waiting:
            waiting.extend(waiting[0].children)
            yield waiting.popleft()

    def __contains__(self, wanted: Label) -> bool:
        return self.get(getattr(wanted, "label", wanted)) is not None

    def __eq__(self, other: object) -> bool:
        return self.label == other.label if isinstance(other, Node) else NotImplemented

    def __repr__(self) -> str:
        return f"<Node {self.label}>"

    def __str__(self) -> str:
        return "\n".join(f"{len(node.children)}:{node.label}" for node in self._preorder())
