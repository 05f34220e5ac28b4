"""Similar trees, joins and TEDS, on one thread. The sources are the standard library's."""

import ast
import json
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import structlens_fast as sl
from tests.references import teds as plain_teds
from tests.similar_trees import edited, shaped, syntax_tree, unit_cost


def library_sources():
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        yield path.read_text(encoding="utf-8").replace("from __future__", "from past")


@cache
def source_of(nodes):
    parts = []
    for source in library_sources():
        parts.append(source)
        nodes -= len(list(ast.walk(ast.parse(source))))
        if nodes <= 0:
            break
    return "\n".join(parts)


def fresh(tree):
    """A copy without the index that an earlier call has left."""
    return sl.Tree(tree.heads, tree.labels)


@pytest.mark.parametrize("edits", [20, 300])
def test_random_edits(measure, edits):
    source = source_of(100_000)
    a = syntax_tree(ast.parse(source))
    b = edited(np.random.default_rng(0), a, edits)
    case = f"syntax trees of {len(a):,} nodes, {edits} edits"
    distance = measure(case, "ours", lambda: sl.tree_edit_distance(fresh(a), fresh(b)))
    _, pairs = measure(case, "our mapping", lambda: sl.tree_edit_mapping(fresh(a), fresh(b)))
    measure(case, "ast.parse", lambda: ast.parse(source))
    assert 0.9 * edits <= distance == unit_cost(a, b, pairs) <= edits


@pytest.mark.parametrize("changes", [3, 12, 48])
@pytest.mark.parametrize("nodes", [10_000, 100_000])
def test_changed_statements(measure, nodes, changes):
    rng = np.random.default_rng(0)
    module = ast.parse(source_of(nodes))
    a = syntax_tree(module)
    bodies = [x.body for x in ast.walk(module) if isinstance(x, ast.FunctionDef) and x.body[2:]]
    for number, choice in enumerate(rng.permutation(len(bodies))[:changes]):
        body = bodies[choice]
        statement = body.pop(place := rng.integers(len(body)))
        if number % 3 == 0:
            body.insert(place - 1 if place else 1, statement)
        elif number % 3 == 1:
            body.insert(place, ast.If(ast.Name("flag", ast.Load()), [statement], []))
    b = syntax_tree(module)
    case = f"{len(a):,} nodes, {changes} statements moved, wrapped or deleted"
    distance = measure(case, "ours", lambda: sl.tree_edit_distance(fresh(a), fresh(b)))
    assert distance == unit_cost(a, b, sl.tree_edit_mapping(a, b)[1])


@pytest.mark.parametrize(
    ("shape", "nodes", "edits"), [("zigzag", 10**4, 5), ("random", 2 * 10**6 - 20, 20)]
)
def test_other_shapes(measure, shape, nodes, edits):
    rng = np.random.default_rng(0)
    a = shaped(rng, shape, nodes, 20)
    b = edited(rng, a, edits)
    case = f"{shape}, {nodes:,} nodes, {edits} edits"
    assert 0 < measure(case, "ours", lambda: sl.tree_edit_distance(fresh(a), fresh(b))) <= edits


@cache
def functions():
    nodes = (node for source in library_sources() for node in ast.walk(ast.parse(source)))
    trees = (syntax_tree(node) for node in nodes if isinstance(node, ast.FunctionDef))
    return [fresh(tree) for tree in trees if 20 <= len(tree) <= 80][:2000]


@pytest.mark.parametrize("cutoff", [5, 10])
def test_join(measure, cutoff):
    """x-ted is timed on every pair that we found, and on one in 200 of all pairs."""
    xted = pytest.importorskip("xted")
    trees = functions()
    case = f"join of {len(trees):,} functions, cutoff {cutoff}"
    found = measure(
        case, "ours", lambda: sl.tree_edit_join(map(fresh, trees), cutoff=cutoff, threads=1)
    )
    distances = {(row, column): value for row, column, value in np.transpose(found).tolist()}
    inputs = [([-1, *tree.heads[1:].tolist()], tree.labels) for tree in trees]
    sample = np.transpose(np.triu_indices(len(trees), 1))[::200].tolist()

    def peer(pairs):
        return [xted.x_ted_compute(*inputs[a], *inputs[b]) for a, b in pairs]

    assert peer(distances) == list(distances.values())
    sampled = measure(case, "x-ted, 1/200 of the pairs", lambda: peer(sample))
    assert [tuple(pair) in distances for pair in sample] == [value <= cutoff for value in sampled]


@pytest.mark.parametrize("count", [10_000, 100_000])
def test_large_join(measure, count):
    """Families of four near copies, of functions that were themselves edited far apart."""
    rng = np.random.default_rng(0)
    bases = [edited(rng, functions()[number % 2000], 12) for number in range(count // 4)]
    trees = [fresh(edited(rng, base, rng.integers(3))) for base in bases for _ in range(4)]
    case = f"join of {count:,} functions, cutoff 3"
    rows, _, _ = measure(
        case, "ours", lambda: sl.tree_edit_join(map(fresh, trees), cutoff=3, threads=1)
    )
    assert len(rows) > count


def test_small_pair(measure):
    edist = pytest.importorskip("edist.ted")
    rng = np.random.default_rng(0)
    a, b = (shaped(rng, "random", 8, 5) for _ in range(2))
    inputs = []
    for tree in (a, b):
        children = [[j for j in range(1, 8) if tree.heads[j] == i] for i in range(8)]
        inputs += [tree.labels, children]
    case = "1,000 calls on two Trees of 8 nodes"
    ours = measure(case, "ours", lambda: [sl.tree_edit_distance(a, b) for _ in range(1000)])
    assert ours == measure(
        case, "edist", lambda: [edist.standard_ted(*inputs) for _ in range(1000)]
    )


def test_teds(measure, request, monkeypatch):
    """IBM's script compares the cells with the package Distance, which is plain Python."""
    apted = pytest.importorskip("apted")
    monkeypatch.setattr(plain_teds, "levenshtein", pytest.importorskip("distance").levenshtein)
    docling = pytest.importorskip("docling_metrics_table")
    folder = request.config.getoption("--pubtabnet")
    if not folder:
        pytest.skip("needs --pubtabnet")
    truth, predictions = (
        json.loads(Path(folder, f"sample_{x}.json").read_bytes()) for x in ("gt", "pred")
    )
    pairs = [(predictions[name], truth[name]["html"]) for name in truth]
    case = f"TEDS on {len(pairs)} tables"
    ours = measure(case, "ours", lambda: sl.teds(*zip(*pairs, strict=True)))
    plain = measure(case, "apted", lambda: [plain_teds.teds(apted, *pair) for pair in pairs])
    assert ours == pytest.approx(plain, abs=1e-9)
    metric = docling.TableMetric([docling.docling_metrics_table.TableMetricKind.TEDS])
    samples = [docling.TableMetricHTMLInputSample(id="", html_a=a, html_b=b) for a, b in pairs]
    measure(
        case, "docling, whose scores differ", lambda: list(map(metric.evaluate_sample, samples))
    )
