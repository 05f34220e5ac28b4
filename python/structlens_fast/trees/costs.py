"""The costs of edits, and the arrays that the weighted kernel reads them from."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._arrays import as_array
from structlens_fast._types import Array, Floats, Heads
from structlens_fast.trees.labels import Labelled, encode

T = TypeVar("T")

MAX_RENAME_CALLS = 10**8
# A cost this far below zero counts as zero. In float32, 1 - cosine often comes out as -1e-7.
_ROUNDING = 1e-6
# A label is any hashable, and a caller's function takes only the kind that their trees have.
Label: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class EditCosts:
    """What each edit costs. No cost may be NaN or negative, and an infinite one forbids that edit.

    Costs need not be symmetric or metric. A function is called once for each distinct label, or
    pair of labels.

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


class Weights(NamedTuple):
    """The kernel's arguments. The lists have the first trees, and then the second trees."""

    labels: list[Heads]
    node_costs: list[Floats]
    rename_table: Floats | None
    rename_constant: float


def as_numbers(values: list[float], name: str) -> Array:
    """Convert the costs that a caller's function returned to an array. Integers stay integers."""
    array = np.array(values)
    if array.ndim == 1 and array.dtype.kind in "fiub":
        return array
    for value in values:
        if isinstance(value, str) or not hasattr(value, "__float__"):
            raise TypeError(f"the {name} cost must be a number, not {value!r}")
    return np.array([float(value) for value in values])


def cost_table(
    rename: Callable[[T, T], float], firsts: Sequence[T], seconds: Sequence[T]
) -> tuple[Floats, bool]:
    """Return the cost of every pair, and whether the function gave only integers."""
    if len(firsts) * len(seconds) > MAX_RENAME_CALLS:
        raise ValueError(
            f"the rename function would be called for {len(firsts):,} x {len(seconds):,} pairs, "
            f"past the limit of {MAX_RENAME_CALLS:,}"
        )
    table = np.empty((len(firsts), len(seconds)))
    is_whole = True
    for row, first in enumerate(firsts):
        costs = as_numbers(list(map(rename, itertools.repeat(first), seconds)), "rename")
        table[row] = costs
        is_whole = is_whole and costs.dtype.kind != "f"
    return table, is_whole


def _checked(costs: ArrayLike, name: str, *labels: Sequence[Hashable]) -> Floats:
    """Convert costs to float64, and refuse NaN and negative ones. `labels` name the entries."""
    array = np.require(as_array(costs, name), np.float64, ["C", "A"])
    lowest = array.min(initial=0)
    if -_ROUNDING <= lowest < 0:
        return np.asarray(np.maximum(array, 0))
    if not lowest >= 0:
        place = np.argwhere(~(array >= -_ROUNDING))[0].tolist()
        subject = [names[at] for names, at in zip(labels, place, strict=True)] if labels else place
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
        by_label = _checked(as_numbers([cost(label) for label in labels], name), name, labels)
        return [by_label[each] for each in codes]
    costs = _checked(cost, name)
    if costs.ndim == 0:
        return [np.full(len(tree.heads), costs) for tree in trees]
    return [_over_nodes(costs, name, [trees])]


def weights_of(costs: EditCosts, firsts: list[Labelled], seconds: list[Labelled]) -> Weights:
    if not isinstance(costs, EditCosts):
        raise TypeError(f"costs must be an EditCosts, not {type(costs).__name__}")
    node_costs = _node_costs(costs.delete, "delete", firsts)
    node_costs += _node_costs(costs.insert, "insert", seconds)
    if callable(costs.rename):
        row_codes, rows = encode(firsts)
        column_codes, columns = encode(seconds)
        table = _checked(cost_table(costs.rename, rows, columns)[0], "rename", rows, columns)
        return Weights([*row_codes, *column_codes], node_costs, table, 0)
    rename = _checked(costs.rename, "rename")
    if rename.ndim == 0:
        return Weights(encode([*firsts, *seconds])[0], node_costs, None, float(rename))
    table = _over_nodes(rename, "rename", [firsts, seconds])
    return Weights([np.arange(size, dtype=np.int32) for size in table.shape], node_costs, table, 0)
