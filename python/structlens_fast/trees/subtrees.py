"""Subtrees that recur across layers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._checks import as_count, check_choice, thread_count
from structlens_fast._types import Heads
from structlens_fast.trees.heads import as_trees

MAX_LAYERS = 1024
MAX_SIZE = 32
MAX_TOP = 1_000_000
# The kernel counts in doubles, which hold every integer below the first, and so every product of
# two residues below the second.
_EXACT_COUNT = 2**53
_LARGEST_MODULUS = 2**26 - 1
_NO_MODULUS = 0
_IN_LABEL = str.maketrans({"(": "[", ")": "]", "\n": "\\n", "\r": "\\r", "\t": "\\t"})


@dataclass(frozen=True)
class Subtree:
    """A connected set of edges, and the layers whose trees contain it.

    Attributes
    ----------
    nodes : tuple of int
        Token indices, ascending.
    heads : tuple of int
        The token index of each node's head. The pattern's root is its own head.
    layers : tuple of int
        Ascending.
    """

    nodes: tuple[int, ...]
    heads: tuple[int, ...]
    layers: tuple[int, ...]

    @property
    def support(self) -> int:
        return len(self.layers)

    @property
    def absence_interval(self) -> int:
        """The largest difference between consecutive supporting layers; 0 for a single layer."""
        return max((b - a for a, b in itertools.pairwise(self.layers)), default=0)

    @property
    def contiguous(self) -> bool:
        """Whether the token indices are consecutive."""
        return self.nodes[-1] - self.nodes[0] == len(self.nodes) - 1

    def s_expression(self, tokens: Sequence[str] | None = None) -> str:
        """Write the subtree as the paper does: `(1_The(2_following))`. Brackets in tokens become
        [].
        """
        children: dict[int, list[int]] = {node: [] for node in self.nodes}
        for node, head in zip(self.nodes, self.heads, strict=True):
            if node == head:
                root = node
            else:
                children[head].append(node)

        def write(node: int) -> str:
            label = "" if tokens is None else "_" + tokens[node].strip(" ").translate(_IN_LABEL)
            below = "".join(write(child) for child in children[node])
            return f"({node}{label}{below})"

        return write(root)


def frequent_subtrees(
    heads: ArrayLike,
    size: int = 8,
    min_support: int = 2,
    top: int = 100,
    *,
    order: str = "support",
    distinct: bool = False,
    layers: Iterable[int] | None = None,
    threads: int | None = None,
) -> list[Subtree]:
    """Find the `top` subtrees of exactly `size` nodes that at least `min_support` layers contain.

    Parameters
    ----------
    heads : int array, shape [layers, n]
    size : int
        The number of nodes in a subtree.
    min_support : int
        The fewest layers that must contain it.
    top : int
        The most subtrees to return.
    order : {"support", "absence"}
        "absence" ranks all frequent patterns by their absence interval first. Then come higher
        support, the lower root, and the lower list of layers. Patterns that still tie are compared
        at their first difference in preorder: the deeper node first, or else the lower one.
    distinct : bool
        Pass over a pattern if half of its nodes or more are in those returned before it. The top
        patterns are otherwise mostly variants of one another.
    layers : iterable of int, optional
        Search these layers only, an island for instance. They keep their numbers.
    threads : int, optional
        The search runs on one thread.

    Returns
    -------
    list of Subtree

    Examples
    --------
    >>> sl.frequent_subtrees([[0, 0, 1, 2], [0, 0, 1, 0]], size=3)
    [Subtree(nodes=(0, 1, 2), heads=(0, 0, 1), layers=(0, 1))]
    """
    check_choice(order, ("support", "absence"), "order")
    if as_count(top, "top", minimum=0) > MAX_TOP:
        raise ValueError(f"top must be at most {MAX_TOP:,}, not {top:,}")
    trees, support = _checked(heads, size, min_support, layers, threads)
    by_absence = order == "absence"
    found = []
    patterns = _core.top_subtrees(trees, size, support, top, by_absence, bool(distinct))
    for preorder, parents, supporting in patterns:
        head_of = dict(zip(preorder, parents, strict=True))
        nodes = tuple(sorted(preorder))
        found.append(Subtree(nodes, tuple(head_of[node] for node in nodes), tuple(supporting)))
    return found


def count_frequent_subtrees(
    heads: ArrayLike,
    size: int = 8,
    min_support: int = 2,
    *,
    layers: Iterable[int] | None = None,
    threads: int | None = None,
) -> int:
    """Count exactly the subtrees that `frequent_subtrees` chooses from, however many they are.

    Parameters
    ----------
    heads, size, min_support, layers, threads
        As in `frequent_subtrees`.

    Returns
    -------
    int

    Examples
    --------
    >>> sl.count_frequent_subtrees([[0, 0, 1, 2], [0, 0, 1, 0]], size=2)
    2
    """
    trees, support = _checked(heads, size, min_support, layers, threads)
    estimate = _core.count_subtrees(trees, size, support, _NO_MODULUS)
    if estimate < _EXACT_COUNT:
        return int(estimate)
    # Combine exact counts modulo coprime numbers, by the Chinese remainder theorem.
    count = 0
    product = 1
    modulus = _LARGEST_MODULUS
    while product < 2 * estimate:
        if math.gcd(modulus, product) == 1:
            residue = int(_core.count_subtrees(trees, size, support, modulus))
            steps = (residue - count) * pow(product, -1, modulus) % modulus
            count += steps * product
            product *= modulus
        modulus -= 1
    return count


def _checked(
    heads: ArrayLike, size: int, min_support: int, layers: Iterable[int] | None, threads: int | None
) -> tuple[list[Heads], int]:
    """Check the arguments. Return the trees, empty where not searched, and the kernel's support."""
    thread_count(threads)
    if as_count(size, "size") > MAX_SIZE:
        raise ValueError(f"size must be at most {MAX_SIZE}, not {size}")
    trees = as_trees(heads, forest=True)
    if len(trees) > MAX_LAYERS:
        raise ValueError(f"heads must have at most {MAX_LAYERS:,} layers, not {len(trees):,}")
    if layers is not None:
        chosen = {as_count(layer, "a layer", minimum=0) for layer in layers}
        if max(chosen, default=0) >= len(trees):
            raise ValueError(f"layer {max(chosen)} is out of range for {len(trees)} layers")
        trees = [tree if layer in chosen else tree[:0] for layer, tree in enumerate(trees)]
    return trees, min(as_count(min_support, "min_support"), len(trees) + 1)
