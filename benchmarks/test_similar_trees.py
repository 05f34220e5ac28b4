"""Similar trees, joins and TEDS, on one thread. The sources are the standard library's."""

import ast
import gc
import json
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import structlens_fast as sl
from tests.references import teds as plain_teds
from tests.similar_trees import edited, records, shaped, syntax_tree, unit_cost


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


def check_with_costs(measure, case, a, b):
    """The mapping costs the distance, which lies between the unit distance and 1.5 times that."""
    costs = sl.EditCosts(rename=1.5)
    distance = measure(case, "ours", lambda: sl.tree_edit_distance(a, b, costs=costs))
    _, pairs = measure(case, "our mapping", lambda: sl.tree_edit_mapping(a, b, costs=costs))
    indels = len(a) + len(b) - 2 * len(pairs)
    assert distance == indels + 1.5 * (unit_cost(a, b, pairs) - indels)
    unit = measure(case, "ours, unit costs", lambda: sl.tree_edit_distance(fresh(a), fresh(b)))
    assert unit <= distance <= 1.5 * unit


@pytest.mark.parametrize("edits", [5, 300])
def test_syntax_trees_with_costs(measure, edits):
    source = source_of(100_000)
    a = syntax_tree(ast.parse(source))
    case = f"syntax trees of {len(a):,} nodes, {edits} edits, rename=1.5"
    check_with_costs(measure, case, a, edited(np.random.default_rng(0), a, edits))
    measure(case, "ast.parse", lambda: ast.parse(source))


@pytest.mark.parametrize(
    ("shape", "nodes", "labels", "edits"),
    [("zigzag", 2000, 20, 5), ("left comb", 100_000, 1, 20), ("random", 10_000, 1, 100)],
)
def test_awkward_shapes_with_costs(measure, shape, nodes, labels, edits):
    rng = np.random.default_rng(0)
    a = shaped(rng, shape, nodes, labels)
    case = f"{shape}, {nodes:,} nodes, {labels} labels, {edits} edits, rename=1.5"
    check_with_costs(measure, case, a, edited(rng, a, edits))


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


@pytest.mark.parametrize(
    ("count", "fields", "cutoff"), [(3000, 40, 20), (10_000, 12, 2), (100_000, 12, 2)]
)
def test_join_of_records(measure, count, fields, cutoff):
    """The first 20 rows are checked against every tree."""
    trees = [fresh(tree) for tree in records(np.random.default_rng(0), count, fields, 10**6)]
    case = f"join of {count:,} records of {fields} fields with rare values, cutoff {cutoff}"
    gc.collect()
    gc.freeze()  # or a full collection of torch's objects would fall into some runs
    rows, columns, _ = measure(
        case, "ours", lambda: sl.tree_edit_join(map(fresh, trees), cutoff=cutoff, threads=1)
    )
    gc.unfreeze()
    is_close = np.triu(sl.tree_edit_cdist(trees[:20], trees, cutoff=cutoff) <= cutoff, 1)
    assert columns[rows < 20].tolist() == np.nonzero(is_close)[1].tolist()


@pytest.mark.parametrize("k", [1, 3])
def test_single_queries(measure, k):
    rng = np.random.default_rng(0)
    queries = [edited(rng, tree, 2) for tree in functions()[:100]]
    case = f"100 queries for the {k} nearest of {len(functions()):,} functions"

    def nearest(queries, trees):
        return sl.tree_edit_nearest(queries, trees, k=k, threads=1)[0].tolist()

    def one_by_one():
        trees = [fresh(tree) for tree in functions()]
        return [nearest([query], trees)[0] for query in queries]

    singly = measure(case, "ours", one_by_one)
    assert singly == measure(case, "one batch", lambda: nearest(queries, map(fresh, functions())))


def test_large_teds(measure):
    html = pytest.importorskip("lxml.html")
    values = np.random.default_rng(0).uniform(0, 9999, (3000, 10))
    rows = [[f"{value:.2f}" for value in row] for row in values]

    def table():
        return f"<table>{''.join('<tr><td>' + '</td><td>'.join(row) for row in rows)}</table>"

    true = table()
    for row in rows[100::120]:
        row[3] = "wrong"
    del rows[7]
    predicted = table()
    case = "TEDS of 30,000 cells, 25 wrong cells and a missing row"
    assert measure(case, "ours", lambda: sl.teds(predicted, true)) == pytest.approx(1 - 36 / 33_000)
    measure(case, "parsing both", lambda: [html.fromstring(each) for each in (predicted, true)])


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
