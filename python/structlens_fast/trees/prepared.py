"""Prepare trees for the kernels with unit costs, and keep that work with each `Tree`."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable

from structlens_fast import _core
from structlens_fast.trees.labels import TreeLike, as_labelled
from structlens_fast.trees.nested import Tree

_KEPT = "_prepared"  # the attribute of a Tree
_MOST_SHARED_LABELS = 2**22
# Prepared trees share one numbering of their labels, which lives as long as any of them does.
_shared_codes: weakref.ref[_core.LabelCodes] = weakref.ref(_core.LabelCodes())


class Preparer:
    """Prepares the trees of one call, whose labels are then numbered alike."""

    def __init__(self) -> None:
        global _shared_codes
        codes = _shared_codes()
        if codes is None or codes.count() > _MOST_SHARED_LABELS:
            codes = _core.LabelCodes()
            _shared_codes = weakref.ref(codes)
        self._codes = codes

    def one(
        self, tree: TreeLike, name: str, labels: Iterable[Hashable] | None = None
    ) -> _core.PreparedTree:
        if labels is not None or not isinstance(tree, Tree):
            return self._fresh(tree, name, labels)
        kept = vars(tree).get(_KEPT)
        if kept is None or not kept.is_of(tree.heads, tuple(tree.labels), self._codes):
            kept = self._fresh(tree, name, None)
            vars(tree)[_KEPT] = kept
        return kept

    def each(self, trees: Iterable[TreeLike], name: str) -> list[_core.PreparedTree]:
        return [self.one(tree, f"{name}[{index}]") for index, tree in enumerate(trees)]

    def _fresh(
        self, tree: TreeLike, name: str, labels: Iterable[Hashable] | None
    ) -> _core.PreparedTree:
        checked = as_labelled(tree, labels, name)
        return _core.PreparedTree(checked.heads, tuple(checked.labels), self._codes)
