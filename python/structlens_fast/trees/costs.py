"""The costs of edits, and the arrays that the weighted kernel reads them from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast import _core
from structlens_fast._arrays import as_array
from structlens_fast._types import Array, Floats, Heads
from structlens_fast.trees.labels import Labelled, encode

T = TypeVar("T")

# A cost this far below zero counts as zero. In float32, 1 - cosine often comes out as -1e-7.
_ROUNDING = 1e-6
# A label is any hashable, and a caller's function takes only the kind that their trees have.
Label: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class EditCosts:
    """What each edit costs. No cost may be NaN or negative, and an infinite one forbids that edit.

    Costs need not be symmetric or metric. A function is called once for each distinct label, and
    at most once for each pair of labels: similar trees need only a few of those.

    Attributes
    ----------
    delete : number, array of shape [n], or function of a label
        For the nodes of the first tree.
    insert : number, array of shape [m], or function of a label
        For those of the second.
    rename : number, array of shape [n, m], or function of two labels
        A number is the cost between different labels, and equal ones are free. An array or a
        function gives the cost of every pair, also of equal labels.
    """

    delete: ArrayLike | Callable[[Label], float] = 1
    insert: ArrayLike | Callable[[Label], float] = 1
    rename: ArrayLike | Callable[[Label, Label], float] = 1


class WeightedTree(NamedTuple):
    """A tree as the kernel takes it. `costs` are those of deleting or inserting each node."""

    heads: Heads
    labels: Heads
    costs: Floats

    @classmethod
    def by_node(cls, heads: Heads, costs: Floats) -> WeightedTree:
        """Give each node its index as its label."""
        return cls(heads, np.arange(len(heads), dtype=np.int32), costs)


@dataclass(frozen=True)
class Weights:
    """Trees with their costs, ready for the kernel."""

    firsts: list[WeightedTree]
    seconds: list[WeightedTree]
    renames: _core.Renames

    def distances(self, cutoff: float = math.inf, threads: int = 1) -> Floats:
        """Return the distances [firsts, seconds], with `cutoff + 1` for those past the cutoff."""
        found = _core.weighted_distances(self.firsts, self.seconds, self.renames, cutoff, threads)
        found[found > cutoff] = cutoff + 1
        return found

    def mapping(self) -> tuple[float, Heads]:
        """Return the distance of the only pair, and the nodes that it keeps."""
        distance, pairs = _core.weighted_mapping(self.firsts[0], self.seconds[0], self.renames)
        if distance == math.inf:
            raise ValueError("there is no mapping: every one has an infinite cost")
        return distance, pairs


class RenameFunction(Generic[T]):
    """A caller's function, which the kernel asks about pairs of `firsts` and `seconds`."""

    def __init__(
        self, function: Callable[[T, T], float], firsts: Sequence[T], seconds: Sequence[T]
    ) -> None:
        self._function = function
        self._firsts = np.fromiter(firsts, object, len(firsts))
        self._seconds = np.fromiter(seconds, object, len(seconds))
        #: Whether it has given only integers so far.
        self.is_whole = True

    def for_the_kernel(self) -> _core.Renames:
        return _core.asked_renames(len(self._firsts), len(self._seconds), self._costs)

    def _costs(self, pairs: Heads) -> Floats:
        firsts = self._firsts[pairs[:, 0]].tolist()
        seconds = self._seconds[pairs[:, 1]].tolist()
        costs = as_numbers(list(map(self._function, firsts, seconds)), "rename")
        self.is_whole = self.is_whole and costs.dtype.kind != "f"
        return checked_costs(costs, "rename", firsts, seconds)


def as_numbers(values: list[float], name: str) -> Array:
    """Convert the costs that a caller's function returned to an array. Integers stay integers."""
    array = np.array(values)
    if array.ndim == 1 and array.dtype.kind in "fiub":
        return array
    for value in values:
        if isinstance(value, str) or not hasattr(value, "__float__"):
            raise TypeError(f"the {name} cost must be a number, not {value!r}")
    return np.array([float(value) for value in values])


def checked_costs(costs: ArrayLike, name: str, *labels: Sequence[object]) -> Floats:
    """Convert costs to float64, and refuse NaN and negative ones. `labels` name each entry."""
    array = np.require(as_array(costs, name), np.float64, ["C", "A"])
    lowest = array.min(initial=0)
    if -_ROUNDING <= lowest < 0:
        return np.asarray(np.maximum(array, 0))
    if not lowest >= 0:
        place = np.argwhere(~(array >= -_ROUNDING))[0].tolist()
        subject = [names[place[0]] for names in labels] if labels else place
        of = f" of {' and '.join(map(repr, subject))}" if subject else ""
        value = array[tuple(place)]
        raise ValueError(
            f"the {name} cost{of} is {'NaN' if math.isnan(value) else value}; costs cannot be NaN "
            "or negative"
        )
    return array


def _over_nodes(costs: Floats, name: str, sides: Sequence[Sequence[Labelled]]) -> Floats:
    """Check that `costs` has an entry for each node of each side's tree, and drop the padding."""
    if any(len(trees) != 1 for trees in sides):
        raise ValueError(f"for several trees, the {name} cost must be a number or a function")
    shape = tuple(len(trees[0].heads) for trees in sides)
    if costs.shape not in (shape, tuple(trees[0].padded for trees in sides)):
        raise ValueError(f"the {name} costs must have shape {list(shape)}, not {list(costs.shape)}")
    return np.ascontiguousarray(costs[tuple(slice(size) for size in shape)])


def _node_costs(
    cost: ArrayLike | Callable[[Label], float], name: str, trees: Sequence[Labelled]
) -> list[Floats]:
    if callable(cost):
        codes, labels = encode(trees)
        by_label = checked_costs(as_numbers([cost(label) for label in labels], name), name, labels)
        return [by_label[each] for each in codes]
    costs = checked_costs(cost, name)
    if costs.ndim == 0:
        return [np.full(len(tree.heads), costs) for tree in trees]
    return [_over_nodes(costs, name, [trees])]


def _renames(
    cost: ArrayLike | Callable[[Label, Label], float],
    firsts: list[Labelled],
    seconds: list[Labelled],
) -> tuple[list[Heads], _core.Renames]:
    """Return each tree's labels as numbers, and the costs between those."""
    if callable(cost):
        row_codes, rows = encode(firsts)
        column_codes, columns = encode(seconds)
        return [*row_codes, *column_codes], RenameFunction(cost, rows, columns).for_the_kernel()
    costs = checked_costs(cost, "rename")
    if costs.ndim == 0:
        return encode([*firsts, *seconds])[0], _core.constant_renames(float(costs))
    table = _over_nodes(costs, "rename", [firsts, seconds])
    return [np.arange(size, dtype=np.int32) for size in table.shape], _core.table_renames(table)


def weights_of(costs: EditCosts, firsts: list[Labelled], seconds: list[Labelled]) -> Weights:
    if not isinstance(costs, EditCosts):
        raise TypeError(f"costs must be an EditCosts, not {type(costs).__name__}")
    node_costs = _node_costs(costs.delete, "delete", firsts)
    node_costs += _node_costs(costs.insert, "insert", seconds)
    labels, renames = _renames(costs.rename, firsts, seconds)
    heads = [tree.heads for tree in (*firsts, *seconds)]
    trees = list(map(WeightedTree, heads, labels, node_costs))
    return Weights(trees[: len(firsts)], trees[len(firsts) :], renames)
