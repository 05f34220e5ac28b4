"""Check labelled trees, number their labels, and prepare them for the kernels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._arrays import as_array
from structlens_fast._types import Heads
from structlens_fast.trees.heads import as_tree
from structlens_fast.trees.nested import Tree, labels_by_node

TreeLike: TypeAlias = "Tree | ArrayLike"

_KEPT = "_prepared"  # the attribute of a Tree; `vars` would give each a dict to collect
# A numbering is given up once it has this many labels, and this many for each node of a call.
_FEW_LABELS = 2**14
_MOST_LABELS_PER_NODE = 2


class Labelled(NamedTuple):
    """A checked tree. `padded` is its length as it was given."""

    heads: Heads
    labels: Sequence[Hashable]
    padded: int


def as_labelled(tree: TreeLike, labels: Iterable[Hashable] | None, name: str) -> Labelled:
    """Check a tree and its labels.

    By default a `Tree` has its own, and bare heads their indices.
    """
    if isinstance(tree, Tree):
        if labels is None:
            labels = tree.labels
        tree = tree.heads
    plain = _core.plain_tree(tree, False)
    if plain is not None and type(labels) is list and len(labels) == len(plain):
        return Labelled(plain, labels.copy(), len(plain))  # the usual case, in a fifth of the time
    array = as_array(tree, name)
    heads = as_tree(array, name)
    if labels is None:
        return Labelled(heads, range(len(heads)), len(array))
    subject = f"labels_{name}" if name.isidentifier() else name
    if isinstance(labels, Mapping):
        labels = labels_by_node(labels, len(heads), subject)
    # The elements of a tensor hash by identity, so take their values.
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(values) not in (len(heads), len(array)):
        raise ValueError(f"{subject} has {len(values)} labels for {len(heads)} nodes")
    return Labelled(heads, values[: len(heads)], len(array))


def encode(trees: Iterable[Labelled]) -> tuple[list[Heads], list[Hashable]]:
    """Number the labels. Return each tree's numbers, and the label that each number stands for."""
    codes = _core.LabelCodes()
    encoded = [codes.encode(tuple(tree.labels)) for tree in trees]
    return encoded, codes.labels()


def has_too_many_labels(codes: _core.LabelCodes, nodes: int) -> bool:
    return codes.count() > max(_FEW_LABELS, _MOST_LABELS_PER_NODE * nodes)


class Preparer:
    """Prepares the `trees` of one call, whose labels are then numbered alike.

    It goes on with the largest numbering that one of them has, so that most keep their index.
    """

    def __init__(self, trees: Iterable[TreeLike]) -> None:
        self.codes = _core.LabelCodes()
        nodes = 0
        for tree in trees:
            if not isinstance(tree, Tree):
                continue
            nodes += len(tree.heads)
            kept = getattr(tree, _KEPT, None)
            if kept is not None and kept.codes.count() > self.codes.count():
                self.codes = kept.codes
        # Otherwise one long-lived tree would keep the labels of all that it was compared with.
        if has_too_many_labels(self.codes, nodes):
            self.codes = _core.LabelCodes()

    def one(
        self, tree: TreeLike, name: str, labels: Iterable[Hashable] | None = None
    ) -> _core.PreparedTree:
        if labels is not None or not isinstance(tree, Tree):
            return self._fresh(tree, name, labels)
        kept = getattr(tree, _KEPT, None)
        if kept is None or kept.codes is not self.codes or not kept.is_of(tree):
            kept = self._fresh(tree, name, None)
            object.__setattr__(tree, _KEPT, kept)
        return kept

    def each(self, trees: Iterable[TreeLike], name: str) -> list[_core.PreparedTree]:
        return [self.one(tree, f"{name}[{index}]") for index, tree in enumerate(trees)]

    def _fresh(
        self, tree: TreeLike, name: str, labels: Iterable[Hashable] | None
    ) -> _core.PreparedTree:
        checked = as_labelled(tree, labels, name)
        return _core.PreparedTree(checked.heads, tuple(checked.labels), self.codes)
