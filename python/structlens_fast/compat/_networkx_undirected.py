"""The four functions of networkx for undirected spanning trees."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import chain, compress
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from structlens_fast._types import Floats
from structlens_fast.trees.sparse import Edges
from structlens_fast.trees.undirected import kruskal_edges

#: (u, v), followed by the key in a multigraph, and then by the attributes.
Row: TypeAlias = tuple[Any, ...]

_ALGORITHMS = ("kruskal", "prim", "boruvka", "borůvka")
_LARGEST_EXACT_INTEGER = 2**53


def _costs(weights: list[float]) -> Floats:
    """Convert weights to float64. If that would round some, such as fractions, use ranks."""
    array = np.array(weights)
    if array.dtype.kind not in "fiubO":
        raise TypeError(f"edge weights must be numbers, not {array.dtype}")
    costs = array.astype(np.float64)
    if array.dtype.kind != "O" and not (abs(costs) >= _LARGEST_EXACT_INTEGER).any():
        return costs
    is_number = ~np.isnan(costs)
    costs[is_number] = np.unique(np.array(weights, object)[is_number], return_inverse=True)[1]
    return costs


def _forest(graph: nx.Graph, weight: str, sign: int, ignore_nan: bool) -> Iterator[Row]:
    """Yield the rows that networkx's Kruskal would. No tuple is built for the other edges."""
    nodes = list(graph)
    index = {node: number for number, node in enumerate(nodes)}
    neighbours = [adjacent for _, adjacent in graph.adjacency()]
    a = np.repeat([index[node] for node, _ in graph.adjacency()], list(map(len, neighbours)))
    b = np.fromiter(map(index.__getitem__, chain.from_iterable(neighbours)), np.int32, len(a))
    is_first_listing = a <= b
    a, b = a[is_first_listing].astype(np.int32), b[is_first_listing]
    every_listing = chain.from_iterable(adjacent.values() for adjacent in neighbours)
    attributes = list(compress(every_listing, is_first_listing.tolist()))
    keys: list[Hashable] = []
    if graph.is_multigraph():
        counts = list(map(len, attributes))
        a, b = a.repeat(counts), b.repeat(counts)
        keys = list(chain.from_iterable(attributes))
        attributes = [data for by_key in attributes for data in by_key.values()]

    def row(place: int, first: int, second: int) -> Row:
        return (nodes[first], nodes[second], *keys[place : place + 1], attributes[place])

    costs = sign * _costs([data.get(weight, 1) for data in attributes])
    for wrong in np.flatnonzero(np.isnan(costs)).tolist():
        if not ignore_nan:
            raise ValueError(f"the edge {row(wrong, a[wrong], b[wrong])} has NaN as its weight")
        b[wrong] = a[wrong]  # a loop is never chosen
    chosen = kruskal_edges(Edges(a, b, costs, len(nodes)))
    yield from map(row, chosen.tolist(), a[chosen].tolist(), b[chosen].tolist())


def _spanning_edges(
    graph: nx.Graph,
    algorithm: str,
    weight: str,
    keys: bool,
    data: bool,
    ignore_nan: bool,
    sign: int,
) -> Iterator[Row]:
    if graph.is_directed():
        raise nx.NetworkXNotImplemented("not implemented for directed type")
    if algorithm not in _ALGORITHMS:
        raise ValueError(f"{algorithm} is not a valid choice for an algorithm.")
    if algorithm.startswith("bor") and graph.is_multigraph():
        raise nx.NetworkXNotImplemented("not implemented for multigraph type")
    length = 3 if keys and graph.is_multigraph() else 2
    rows = _forest(graph, weight, sign, ignore_nan)
    return ((*row[:length], row[-1]) if data else row[:length] for row in rows)


def _as_graph(graph: nx.Graph, rows: Iterator[Row]) -> nx.Graph:
    forest = type(graph)()
    forest.graph.update(graph.graph)
    forest.add_nodes_from(graph)
    for node, attributes in graph.nodes.items():
        if attributes:
            forest.nodes[node].update(attributes)
    forest.add_edges_from(rows)
    return forest


def minimum_spanning_edges(
    G: nx.Graph,
    algorithm: str = "kruskal",
    weight: str = "weight",
    keys: bool = True,
    data: bool = True,
    ignore_nan: bool = False,
) -> Iterator[Row]:
    """Yield the edges of a minimum spanning forest, in Kruskal's order whatever the `algorithm`."""
    return _spanning_edges(G, algorithm, weight, keys, data, ignore_nan, sign=1)


def maximum_spanning_edges(
    G: nx.Graph,
    algorithm: str = "kruskal",
    weight: str = "weight",
    keys: bool = True,
    data: bool = True,
    ignore_nan: bool = False,
) -> Iterator[Row]:
    """Yield the edges of a maximum spanning forest, in Kruskal's order whatever the `algorithm`."""
    return _spanning_edges(G, algorithm, weight, keys, data, ignore_nan, sign=-1)


def minimum_spanning_tree(
    G: nx.Graph, weight: str = "weight", algorithm: str = "kruskal", ignore_nan: bool = False
) -> nx.Graph:
    """Return a minimum spanning forest as a new graph, with all attributes."""
    return _as_graph(G, minimum_spanning_edges(G, algorithm, weight, ignore_nan=ignore_nan))


def maximum_spanning_tree(
    G: nx.Graph, weight: str = "weight", algorithm: str = "kruskal", ignore_nan: bool = False
) -> nx.Graph:
    """Return a maximum spanning forest as a new graph, with all attributes."""
    return _as_graph(G, maximum_spanning_edges(G, algorithm, weight, ignore_nan=ignore_nan))
