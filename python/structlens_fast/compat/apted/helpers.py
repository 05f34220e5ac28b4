"""A simple tree."""

from __future__ import annotations

from structlens_fast.trees import nested
from structlens_fast.trees.costs import Label


class Tree:
    """A name, and a list of children."""

    def __init__(self, name: Label, *children: Tree) -> None:
        self.name = name
        self.children = list(children)

    def bracket(self) -> str:
        heads, nodes = nested.flatten(self, lambda node: node.children)
        return nested.brackets(heads, [str(node.name) for node in nodes])

    def __repr__(self) -> str:
        return self.bracket()

    @classmethod
    def from_text(cls, text: str) -> Tree:
        """Read bracket notation, such as `{a{b}{c}}`. As in apted, a backslash escapes nothing."""
        flat = nested.Tree.from_brackets(text.replace("\\", "\\\\"))
        children: list[list[Tree]] = [[] for _ in flat.labels]  # the last one first
        for number in reversed(range(len(children))):
            node = cls(flat.labels[number], *reversed(children[number]))
            children[flat.heads[number]].append(node)
        return node
