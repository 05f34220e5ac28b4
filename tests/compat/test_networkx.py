import networkx as nx
import numpy as np
import pytest

from structlens_fast.compat import networkx as ours

NAMES = [
    f"{goal}_{kind}"
    for goal in ("maximum", "minimum")
    for kind in ("branching", "spanning_arborescence")
]


def graph(edges, kind=nx.DiGraph):
    result = kind()
    result.add_weighted_edges_from(edges)
    return result


def weighted(result):
    return sorted(result.edges(data="weight"))


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("name", NAMES)
def test_random_graphs_equal_networkx(rng, name, kind):
    for _ in range(10):
        pairs = [(u, v) for u in "abcdef" for v in "abcdef" if u != v] * 2
        g = graph([(u, v, rng.normal()) for u, v in pairs], kind)
        found, expected = getattr(ours, name)(g), getattr(nx, name)(g.copy())
        assert type(found) is kind
        assert set(found) == set(g)
        assert found.size("weight") == pytest.approx(expected.size("weight"))


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.MultiDiGraph, nx.Graph, nx.MultiGraph])
@pytest.mark.parametrize("name", NAMES)
def test_sparse_and_undirected_graphs_equal_networkx(rng, name, kind):
    if "spanning" in name and not kind().is_directed():
        name = name.replace("spanning_arborescence", "branching")
    for _ in range(5):
        pairs = [*rng.integers(25, size=(50, 2)).tolist(), *((v, (v + 1) % 25) for v in range(25))]
        g = graph([(u, v, rng.normal()) for u, v in pairs if u != v], kind)
        found, expected = getattr(ours, name)(g), getattr(nx, name)(g.copy())
        assert type(found) is type(expected)
        assert found.size("weight") == pytest.approx(expected.size("weight"))


def test_a_long_cycle_loses_its_worst_edge():
    g = graph([(v, (v + 1) % 30_000, 1 + (v != 123)) for v in range(30_000)])
    assert set(g.edges) - set(ours.maximum_spanning_arborescence(g).edges) == {(123, 124)}


def test_inputs_that_break_the_original():
    chain = [(0, 1, 0), (1, 2, 0), (2, 3, 0)]
    assert (
        weighted(ours.maximum_spanning_arborescence(graph([*chain, (2, 1, 10), (3, 2, 10)])))
        == chain
    )
    cycle = [(0, 1, 100), (1, 2, 1), (2, 1, 1)]
    assert weighted(ours.minimum_spanning_arborescence(graph(cycle))) == cycle[:2]
    edges = [(0, 1, 1), (0, 2, -np.inf), (1, 2, 3)]
    g = graph(edges)
    assert weighted(ours.maximum_spanning_arborescence(g)) == edges[::2]
    assert weighted(g) == edges


def test_partitions_and_attributes():
    g = graph([(0, 1, 5), (0, 2, 5), (1, 2, -1), (2, 1, 9)])
    g.edges[1, 2].update(part=nx.EdgePartition.INCLUDED, colour="red")
    result = ours.maximum_branching(g, preserve_attrs=True, partition="part")
    assert weighted(result) == [(0, 1, 5), (1, 2, -1)]
    assert result.edges[1, 2]["colour"] == "red"
    g.edges[0, 1]["part"] = nx.EdgePartition.EXCLUDED
    with pytest.raises(nx.NetworkXException, match="No maximum spanning arborescence"):
        ours.maximum_spanning_arborescence(g, partition="part")
    assert weighted(ours.maximum_branching(nx.DiGraph([(0, 1)]), default=4)) == [(0, 1, 4)]


def test_refusals():
    with pytest.raises(nx.NetworkXPointlessConcept):
        ours.minimum_spanning_arborescence(nx.DiGraph())
    for module in (nx, ours):
        with pytest.raises(nx.NetworkXNotImplemented):
            module.maximum_spanning_arborescence(nx.path_graph(3))
    with pytest.raises(nx.NetworkXError, match="weight nan"):
        ours.maximum_branching(graph([(0, 1, np.nan)]))
