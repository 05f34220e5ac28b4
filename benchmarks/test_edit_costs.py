"""Edit distances with a user's costs, against zss and apted. Each side has one thread."""

import ast
import inspect
import random
import textwrap
from dataclasses import dataclass, field

import numpy as np
import pytest

import structlens_fast as sl
from structlens_fast.compat import apted as our_apted
from structlens_fast.compat import zss as our_zss

apted = pytest.importorskip("apted")
zss = pytest.importorskip("zss")
rapidfuzz = pytest.importorskip("rapidfuzz")


def children(node):
    return list(ast.iter_child_nodes(node))


def syntax_pairs():
    """Four pairs of the standard library's functions, from 60 to 260 nodes."""
    trees = [
        node
        for module in (inspect, random, textwrap)
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, ast.FunctionDef) and 60 <= len(list(ast.walk(node))) <= 260
    ]
    trees.sort(key=lambda node: len(list(ast.walk(node))))
    places = np.linspace(0, len(trees) - 2, 4).astype(int)
    return [(trees[at], trees[at + 1]) for at in places]


def node_cost(node):
    return 2 if isinstance(node, ast.stmt) else 1


def rename_cost(a, b):
    if type(a) is not type(b):
        return 2
    return 0 if getattr(a, "id", None) == getattr(b, "id", None) else 0.5


def by_zss(module, pairs):
    return [module.distance(a, b, children, node_cost, node_cost, rename_cost) for a, b in pairs]


def by_apted(module, pairs):
    costs = {"delete": node_cost, "insert": node_cost, "rename": rename_cost, "children": children}
    config = type("Costs", (module.Config,), {k: staticmethod(v) for k, v in costs.items()})()
    return [module.APTED(a, b, config).compute_edit_distance() for a, b in pairs]


@pytest.mark.parametrize("who", ["ours", "peer"])
@pytest.mark.parametrize("peer", ["zss", "apted"])
def test_syntax_trees(measure, who, peer):
    pairs = syntax_pairs()
    run, ours, theirs = (by_zss, our_zss, zss) if peer == "zss" else (by_apted, our_apted, apted)
    module, name = (ours, "ours") if who == "ours" else (theirs, peer)
    found = measure(f"4 pairs of syntax trees, as {peer}", name, lambda: run(module, pairs))
    assert found == by_zss(our_zss, pairs)


@dataclass
class Element:
    tag: str
    span: int = 1
    text: str = ""
    children: list = field(default_factory=list)


def table_pair(cells):
    """A table, and a reading of it with wrong digits, merged cells and a row left out."""
    rng = random.Random(cells)
    rows = [[f"{rng.uniform(0, 9999):.2f}" for _ in range(10)] for _ in range(cells // 10)]

    def misread(text):
        text = text.replace("1", "7") if rng.random() < 0.2 else text
        return Element("td", 1 + (rng.random() < 0.03), text)

    def table(rows, cell):
        body = [Element("tr", children=[cell(text) for text in row]) for row in rows]
        return Element("table", children=[Element("tbody", children=body)])

    return table(rows, lambda text: Element("td", 1, text)), table(rows[:3] + rows[4:], misread)


def teds_cost(a, b):
    """As in Zhong et al. 2020."""
    if a.tag != b.tag or a.span != b.span:
        return 1.0
    return rapidfuzz.distance.Levenshtein.normalized_distance(a.text, b.text)


def teds_by_config(module, a, b):
    config = type("Teds", (module.Config,), {"rename": staticmethod(teds_cost)})()
    return module.APTED(a, b, config).compute_edit_distance()


def teds_by_matrix(a, b):
    a, b = (sl.Tree.from_nested(x, lambda e: e.children, lambda e: (e.tag, e.span)) for x in (a, b))
    texts = [[node.text for node in tree.nodes] for tree in (a, b)]
    scorer = rapidfuzz.distance.Levenshtein.normalized_distance
    rename = rapidfuzz.process.cdist(*texts, scorer=scorer, dtype=np.float64)
    kinds = {label: number for number, label in enumerate({*a.labels, *b.labels})}
    rows, columns = (np.array([kinds[label] for label in tree.labels]) for tree in (a, b))
    rename[rows[:, None] != columns] = 1
    return sl.tree_edit_distance(a, b, costs=sl.EditCosts(rename=rename))


@pytest.mark.parametrize("who", ["ours", "apted"])
@pytest.mark.parametrize("cells", [100, 300, 1000])
def test_teds(measure, who, cells):
    a, b = table_pair(cells)
    run = {
        "ours": lambda: teds_by_config(our_apted, a, b),
        "apted": lambda: teds_by_config(apted, a, b),
    }[who]
    assert measure(f"TEDS, {cells} cells", who, run) == pytest.approx(teds_by_matrix(a, b))
