"""compat.zss and compat.apted, against the originals."""

import subprocess
import sys

import apted
import apted.helpers
import pytest
import zss

from structlens_fast.compat import apted as our_apted
from structlens_fast.compat import zss as our_zss
from tests.references import trees as reference

LABELS = ["a", "b", "cc", "ddd", ""]


def random_pairs(rng, make, labels=LABELS, count=40):
    def build(tree):
        return make(tree[0], [build(child) for child in tree[1]])

    def one():
        n = rng.integers(1, 14)
        chosen = [labels[i] for i in rng.integers(len(labels), size=n)]
        return build(reference.nested(reference.random_tree(rng, n), chosen))

    return [(one(), one()) for _ in range(count)]


def apted_tree(name, children):
    return apted.helpers.Tree(name, *children)


def ids_under(node):
    return [id(node), *(each for child in node.children for each in ids_under(child))]


def assert_covers(edits, a, b):
    for side, root in enumerate((a, b)):
        found = [id(edit[side]) for edit in edits if edit[side] is not None]
        assert sorted(found) == sorted(ids_under(root))


def lopsided(x, y):
    return 0 if x == y else 0.5 * len(x) + 2 * len(y) + 0.25


@pytest.mark.parametrize("labels", [LABELS, LABELS[:-1], [["x"], ["x", "y"], ["z"]]], ids=str)
@pytest.mark.parametrize("label_dist", [None, lopsided])
def test_simple_distance_and_its_operations(rng, labels, label_dist):
    options = {"label_dist": label_dist} if label_dist else {}
    between = label_dist or zss.compare.strdist
    for a, b in random_pairs(rng, zss.Node, labels):
        expected = zss.simple_distance(a, b, **options)
        assert our_zss.simple_distance(a, b, **options) == expected
        cost, operations = our_zss.simple_distance(a, b, return_operations=True, **options)
        assert_covers([(each.arg1, each.arg2) for each in operations], a, b)
        total = 0
        for each in operations:
            own = between(*("" if x is None else x.label for x in (each.arg1, each.arg2)))
            kind = 1 if each.arg1 is None else 0 if each.arg2 is None else 2 if own else 3
            assert each.type == kind
            total += own
        assert total == cost == expected


def test_costs_of_nodes_tell_equal_nodes_apart(rng):
    arguments = (
        our_zss.Node.get_children,
        lambda node: 1 + len(node.children),
        lambda node: 0.5,
        lambda a, b: abs(len(a.children) - len(b.children)) * 3 + (a != b),
    )
    for a, b in random_pairs(rng, our_zss.Node):
        assert our_zss.distance(a, b, *arguments) == zss.distance(a, b, *arguments)


@pytest.mark.parametrize("node", [zss.Node, our_zss.Node])
def test_the_node_behaves_as_the_original(node):
    root = node("a").addkid(node("b", [node("x")])).addkid(node("c"), before=True).addkid(node("d"))
    assert [each.label for each in root.iter()] == list("acbdx")
    assert (root.get("x"), root.get("q")) == (node("x"), None)
    assert ("x" in root, node("d") in root, "q" in root) == (True, True, False)
    assert str(root) == "3:a\n0:c\n1:b\n0:x\n0:d"


def configs(module):
    class Custom(module.Config):
        def delete(self, node):
            return 1 + len(node.children)

        def rename(self, a, b):
            return lopsided(a.name, b.name)

    class Mirrored(module.Config):
        def children(self, node):
            return node.children[::-1]

    constant = module.PerEditOperationConfig
    return [None, Custom(), Mirrored(), constant(2, 2, 5), constant(0.5, 2, 1)]


@pytest.mark.parametrize("which", range(5))
@pytest.mark.parametrize("module", [apted, our_apted], ids=["their config", "our config"])
def test_apted(rng, module, which):
    config = configs(module)[which]
    for a, b in random_pairs(rng, apted_tree):
        expected = apted.APTED(a, b, configs(apted)[which]).compute_edit_distance()
        found = our_apted.APTED(a, b, config).compute_edit_distance()
        assert found == expected
        if which in (0, 2, 3):
            assert type(found) is int
        job = our_apted.APTED(a, b, config)
        mapping = job.compute_edit_mapping()
        assert_covers(mapping, a, b)
        assert job.mapping_cost(mapping) == job.compute_edit_distance() == expected


def test_the_cheapest_edits_are_found_where_apted_misses_them():
    """apted 1.0.3 gives 15."""

    class ByCase(our_apted.Config):
        def delete(self, node):
            return 2 if node.name.isupper() else 1

        insert = delete

        def rename(self, a, b):
            return 0 if a.name == b.name else 2

    texts = ["{B{B}{B{b{A}}{A{A}}}}", "{a{A{b}}{A}{A{a{b{B}{b{a}}}}}}"]
    a, b = map(our_apted.helpers.Tree.from_text, texts)
    costs = ByCase()
    by_zss = zss.distance(a, b, costs.children, costs.insert, costs.delete, costs.rename)
    assert our_apted.APTED(a, b, costs).compute_edit_distance() == by_zss == 14


@pytest.mark.parametrize("text", ["{a{b{x}{y}}{c d}{}}", r"{\{x}{a\}}", "{a" * 3000 + "}" * 3000])
def test_bracket_notation_comes_back(text):
    tree = our_apted.helpers.Tree.from_text(text)
    assert tree.bracket() == text
    assert tree.name == apted.helpers.Tree.from_text(text).name


def test_neither_original_nor_any_extra_is_needed():
    script = """
import sys
sys.modules.update(dict.fromkeys(["zss", "apted", "scipy", "torch", "networkx"]))
from structlens_fast.compat.apted import APTED
from structlens_fast.compat.apted.helpers import Tree
from structlens_fast.compat.zss import Node, simple_distance
a, b = Tree.from_text("{a{b{x}{y}}}"), Tree.from_text("{a{x}{b{y}}}")
print(APTED(a, b).compute_edit_distance(), simple_distance(Node("a"), Node("b")))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2 1.0\n"


def test_the_submodules_and_attributes_that_people_use():
    from structlens_fast.compat.apted import APTED, helpers
    from structlens_fast.compat.zss.compare import simple_distance, strdist
    from structlens_fast.compat.zss.simple_tree import Node

    assert simple_distance(Node("a", [Node("b")]), Node("c"), label_dist=strdist) == 2
    pair = APTED(helpers.Tree.from_text("{a{b}{c}}"), helpers.Tree.from_text("{a}"))
    assert (pair.it1.tree_size, pair.it2.tree_size) == (3, 1)
