"""Replaces the branching and arborescence functions of networkx. The solver is dense."""

from __future__ import annotations

import math
from typing import Any

import networkx as nx
import numpy as np

from structlens_fast.trees.arborescence import max_arborescence

MAX_NODES = 20_000


def _best_edges(
    graph: Any, attr: str, default: float, partition: str | None, sign: int
) -> tuple[dict[tuple[int, int], tuple[float, Any]], dict[int, int]]:
    """The best usable edge between each two nodes, and the heads that `partition` forces."""
    index = {node: i for i, node in enumerate(graph)}
    best: dict[tuple[int, int], tuple[float, Any]] = {}
    included: dict[tuple[int, int], tuple[float, Any]] = {}
    forced: dict[int, int] = {}
    for edge in graph.edges(data=True, **({"keys": True} if graph.is_multigraph() else {})):
        head, dependent, data = index[edge[0]], index[edge[1]], edge[-1]
        state = None if partition is None else data.get(partition)
        if head == dependent or state == nx.EdgePartition.EXCLUDED:
            continue
        score = sign * float(data.get(attr, default))
        if not score < math.inf:
            raise nx.NetworkXError(f"the edge {edge[:2]} has weight {sign * score}")
        if state == nx.EdgePartition.INCLUDED:
            if dependent in forced:
                raise nx.NetworkXException(f"two included edges enter node {edge[1]!r}")
            forced[dependent], included[head, dependent] = head, (score, edge)
        elif score > best.get((head, dependent), (-math.inf,))[0]:
            best[head, dependent] = score, edge
    return {pair: edge for pair, edge in best.items() if pair[1] not in forced} | included, forced


def _solve(
    graph: Any,
    attr: str,
    default: float,
    preserve_attrs: bool,
    partition: str | None,
    *,
    sign: int,
    spanning: bool,
) -> Any:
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
    edges, forced = _best_edges(graph, attr, default, partition, sign)
    scores = np.full((len(graph),) * 2, -np.inf, order="F")
    # The root score is a hair above 0, so that a branching leaves out edges that add nothing.
    np.fill_diagonal(scores, math.ulp(0))
    scores[list(forced), list(forced)] = -np.inf
    for pair, (score, _) in edges.items():
        scores[pair] = score
    try:
        heads, _ = max_arborescence(scores, forest=not spanning)
    except ValueError as error:
        goal = "maximum" if sign > 0 else "minimum"
        kind = "spanning arborescence" if spanning else "branching"
        raise nx.NetworkXException(f"No {goal} {kind} in G.") from error
    for dependent, head in enumerate(heads.tolist()):
        if head != dependent:
            *ends, data = edges[head, dependent][1]
            kept = {**(data if preserve_attrs else {}), attr: data.get(attr, default)}
            result.add_edges_from([(*ends, kept)])
    return result


def maximum_spanning_arborescence(
    G: Any,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> Any:
    """The spanning tree of greatest weight, as a new graph."""
    return _solve(G, attr, default, preserve_attrs, partition, sign=1, spanning=True)


def minimum_spanning_arborescence(
    G: Any,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> Any:
    """The spanning tree of least weight, as a new graph."""
    return _solve(G, attr, default, preserve_attrs, partition, sign=-1, spanning=True)


def maximum_branching(
    G: Any,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> Any:
    """The forest of greatest weight, as a new graph."""
    return _solve(G, attr, default, preserve_attrs, partition, sign=1, spanning=False)


def minimum_branching(
    G: Any,
    attr: str = "weight",
    default: float = 1,
    preserve_attrs: bool = False,
    partition: str | None = None,
) -> Any:
    """The forest of least weight, as a new graph."""
    return _solve(G, attr, default, preserve_attrs, partition, sign=-1, spanning=False)
