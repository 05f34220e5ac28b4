"""Replaces the branching and arborescence functions of networkx. The solver is dense."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx
import numpy as np

from structlens_fast._types import Floats, JsonObject
from structlens_fast.trees.arborescence import max_arborescence

MAX_NODES = 20_000
# The root score is a hair above 0, so that a branching leaves out edges that add nothing.
_ROOT_SCORE = math.ulp(0)


@dataclass(frozen=True)
class _Weights:
    """Where the edges keep their weight and their partition, and which way is better."""

    attr: str
    default: float
    partition: str | None
    maximise: bool


class _Edge(NamedTuple):
    score: float
    ends: tuple[Hashable, ...]  # in a multigraph, the key too
    data: JsonObject
    is_forced: bool


def _best_edges(graph: nx.DiGraph, weights: _Weights) -> dict[tuple[int, int], _Edge]:
    """By (head, dependent), the best edge that the partition allows."""
    index = {node: number for number, node in enumerate(graph)}
    listed = graph.edges(data=True, keys=True) if graph.is_multigraph() else graph.edges(data=True)
    best: dict[tuple[int, int], _Edge] = {}
    forced: dict[tuple[int, int], _Edge] = {}
    has_forced_head = set()
    for *ends, data in listed:
        head = index[ends[0]]
        dependent = index[ends[1]]
        state = None if weights.partition is None else data.get(weights.partition)
        if head == dependent or state == nx.EdgePartition.EXCLUDED:
            continue
        weight = float(data.get(weights.attr, weights.default))
        score = weight if weights.maximise else -weight
        if math.isnan(score) or score == math.inf:
            raise nx.NetworkXError(f"the edge {tuple(ends[:2])} has weight {weight}")
        edge = _Edge(score, tuple(ends), data, state == nx.EdgePartition.INCLUDED)
        if edge.is_forced:
            if dependent in has_forced_head:
                raise nx.NetworkXException(f"two included edges enter node {ends[1]!r}")
            has_forced_head.add(dependent)
            forced[head, dependent] = edge
        elif (head, dependent) not in best or score > best[head, dependent].score:
            best[head, dependent] = edge
    free = {pair: edge for pair, edge in best.items() if pair[1] not in has_forced_head}
    return free | forced


def _score_matrix(nodes: int, edges: dict[tuple[int, int], _Edge]) -> Floats:
    scores = np.full((nodes, nodes), -np.inf, order="F")
    np.fill_diagonal(scores, _ROOT_SCORE)
    for (head, dependent), edge in edges.items():
        scores[head, dependent] = edge.score
        if edge.is_forced:
            scores[dependent, dependent] = -np.inf
    return scores


def _solve(
    graph: nx.DiGraph, weights: _Weights, preserve_attrs: bool, *, spanning: bool
) -> nx.DiGraph:
    if not graph.is_directed():
        raise nx.NetworkXNotImplemented("not implemented for undirected type")
    if len(graph) > MAX_NODES:
        raise nx.NetworkXError(f"the dense solver takes {MAX_NODES:,} nodes, not {len(graph):,}")
    result = nx.MultiDiGraph() if graph.is_multigraph() else nx.DiGraph()
    result.add_nodes_from(graph)
    if not graph:
        if spanning:
            raise nx.NetworkXPointlessConcept("G has no nodes.")
        return result
    edges = _best_edges(graph, weights)
    try:
        heads, _ = max_arborescence(_score_matrix(len(graph), edges), forest=not spanning)
    except ValueError as error:
        goal = "maximum" if weights.maximise else "minimum"
        kind = "spanning arborescence" if spanning else "branching"
        raise nx.NetworkXException(f"No {goal} {kind} in G.") from error
    for dependent, head in enumerate(heads.tolist()):
        if head == dependent:
            continue
        edge = edges[head, dependent]
        attributes = dict(edge.data) if preserve_attrs else {}
        attributes[weights.attr] = edge.data.get(weights.attr, weights.default)
        result.add_edges_from([(*edge.ends, attributes)])
    return result


def maximum_spanning_arborescence(
    G: nx.DiGraph,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> nx.DiGraph:
    """The spanning tree of greatest weight, as a new graph."""
    weights = _Weights(attr, default, partition, maximise=True)
    return _solve(G, weights, preserve_attrs, spanning=True)


def minimum_spanning_arborescence(
    G: nx.DiGraph,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> nx.DiGraph:
    """The spanning tree of least weight, as a new graph."""
    weights = _Weights(attr, default, partition, maximise=False)
    return _solve(G, weights, preserve_attrs, spanning=True)


def maximum_branching(
    G: nx.DiGraph,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> nx.DiGraph:
    """The forest of greatest weight, as a new graph."""
    weights = _Weights(attr, default, partition, maximise=True)
    return _solve(G, weights, preserve_attrs, spanning=False)


def minimum_branching(
    G: nx.DiGraph,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> nx.DiGraph:
    """The forest of least weight, as a new graph."""
    weights = _Weights(attr, default, partition, maximise=False)
    return _solve(G, weights, preserve_attrs, spanning=False)
