"""Replaces the spanning tree, branching and arborescence functions of networkx."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from structlens_fast._types import Array, Heads
from structlens_fast.compat._networkx_undirected import (
    maximum_spanning_edges,
    maximum_spanning_tree,
    minimum_spanning_edges,
    minimum_spanning_tree,
)
from structlens_fast.trees.arborescence import best_edges, max_arborescence
from structlens_fast.trees.sparse import Edges

__all__ = [
    "maximum_branching",
    "maximum_spanning_arborescence",
    "maximum_spanning_edges",
    "maximum_spanning_tree",
    "minimum_branching",
    "minimum_spanning_arborescence",
    "minimum_spanning_edges",
    "minimum_spanning_tree",
]

# A graph with this share of all possible edges goes to the dense solver, which need not sort them.
_DENSE_SHARE = 0.25
# The root score is a hair above 0, so that a branching leaves out edges that add nothing.
_ROOT_SCORE = math.ulp(0)


@dataclass(frozen=True)
class _Weights:
    """Where the edges keep their weight and their partition, and which way is better."""

    attr: str
    default: float
    partition: str | None
    maximise: bool


class _Listed(NamedTuple):
    """A graph's edges but its loops. A row is (u, v, data), or (u, v, key, data)."""

    rows: list[tuple[Any, ...]]
    heads: Heads
    dependents: Heads

    @classmethod
    def of(cls, graph: nx.Graph) -> _Listed:
        index = {node: number for number, node in enumerate(graph)}
        view = (
            graph.edges(data=True, keys=True) if graph.is_multigraph() else graph.edges(data=True)
        )
        rows = [row for row in view if index[row[0]] != index[row[1]]]
        heads = np.array([index[row[0]] for row in rows], np.int32)
        dependents = np.array([index[row[1]] for row in rows], np.int32)
        return cls(rows, heads, dependents)

    def are_in(self, partition: str | None, state: nx.EdgePartition) -> Array:
        if partition is None:
            return np.zeros(len(self.rows), bool)
        return np.array([row[-1].get(partition) == state for row in self.rows], bool)


def _scored(listed: _Listed, nodes: int, weights: _Weights) -> Edges:
    """List the edges and then each node's loop. An edge that the partition excludes gets -inf."""
    is_excluded = listed.are_in(weights.partition, nx.EdgePartition.EXCLUDED)
    values = [
        math.nan if excluded else float(row[-1].get(weights.attr, weights.default))
        for row, excluded in zip(listed.rows, is_excluded.tolist(), strict=True)
    ]
    scores = np.array(values) if weights.maximise else -np.array(values)
    scores[is_excluded] = -np.inf
    for wrong in np.flatnonzero(~(scores < np.inf)):
        raise nx.NetworkXError(f"the edge {listed.rows[wrong][:2]} has weight {values[wrong]}")

    is_forced = listed.are_in(weights.partition, nx.EdgePartition.INCLUDED)
    forced_heads = np.bincount(listed.dependents[is_forced], minlength=nodes)
    for wrong in np.flatnonzero(forced_heads[listed.dependents] > 1):
        raise nx.NetworkXException(f"two included edges enter node {listed.rows[wrong][1]!r}")
    scores[(forced_heads[listed.dependents] > 0) & ~is_forced] = -np.inf
    loops = np.arange(nodes, dtype=np.int32)
    return Edges(
        np.concatenate([listed.heads, loops]),
        np.concatenate([listed.dependents, loops]),
        np.concatenate([scores, np.where(forced_heads > 0, -np.inf, _ROOT_SCORE)]),
        nodes,
    )


def _by_the_dense_solver(edges: Edges, spanning: bool) -> Heads:
    """Solve like `best_edges`, with the dense solver. No two edges may be parallel."""
    scores = np.full((edges.nodes, edges.nodes), -np.inf, order="F")
    scores[edges.heads, edges.dependents] = edges.scores
    heads, _ = max_arborescence(scores, forest=not spanning)
    taken = np.flatnonzero(heads[edges.dependents] == edges.heads)
    return taken[np.argsort(edges.dependents[taken])].astype(np.int32)


def _empty_like(graph: nx.Graph) -> nx.Graph:
    if graph.is_directed():
        return nx.MultiDiGraph() if graph.is_multigraph() else nx.DiGraph()
    return nx.MultiGraph() if graph.is_multigraph() else nx.Graph()


def _solve(graph: nx.Graph, weights: _Weights, preserve_attrs: bool, *, spanning: bool) -> nx.Graph:
    if spanning and not graph.is_directed():
        raise nx.NetworkXNotImplemented("not implemented for undirected type")
    result = _empty_like(graph)
    result.add_nodes_from(graph)
    if not graph:
        if spanning:
            raise nx.NetworkXPointlessConcept("G has no nodes.")
        return result
    listed = _Listed.of(graph)
    edges = _scored(listed, len(graph), weights)
    try:
        if not graph.is_multigraph() and len(edges.scores) >= _DENSE_SHARE * len(graph) ** 2:
            chosen = _by_the_dense_solver(edges, spanning)
        else:
            chosen, _ = best_edges(edges, single=spanning)
    except ValueError as error:
        goal = "maximum" if weights.maximise else "minimum"
        kind = "spanning arborescence" if spanning else "branching"
        raise nx.NetworkXException(f"No {goal} {kind} in G.") from error
    taken = []
    for *ends, data in (listed.rows[edge] for edge in chosen[chosen < len(listed.rows)].tolist()):
        attributes = dict(data) if preserve_attrs else {}
        attributes[weights.attr] = data.get(weights.attr, weights.default)
        taken.append((*ends, attributes))
    result.add_edges_from(taken)
    return result


def maximum_spanning_arborescence(
    G: nx.DiGraph,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> nx.DiGraph:
    """Return the spanning arborescence of greatest weight, as a new graph."""
    weights = _Weights(attr, default, partition, maximise=True)
    return _solve(G, weights, preserve_attrs, spanning=True)


def minimum_spanning_arborescence(
    G: nx.DiGraph,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> nx.DiGraph:
    """Return the spanning arborescence of least weight, as a new graph."""
    weights = _Weights(attr, default, partition, maximise=False)
    return _solve(G, weights, preserve_attrs, spanning=True)


def maximum_branching(
    G: nx.DiGraph,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> nx.DiGraph:
    """Return the branching of greatest weight, as a new graph."""
    weights = _Weights(attr, default, partition, maximise=True)
    return _solve(G, weights, preserve_attrs, spanning=False)


def minimum_branching(
    G: nx.DiGraph,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> nx.DiGraph:
    """Return the branching of least weight, as a new graph."""
    weights = _Weights(attr, default, partition, maximise=False)
    return _solve(G, weights, preserve_attrs, spanning=False)
