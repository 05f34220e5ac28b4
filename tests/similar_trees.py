"""Labelled trees of many shapes, and copies of them after a few edits."""

import ast

import numpy as np

import structlens_fast as sl

SHAPES = ("random", "deep", "chain", "star", "binary", "left comb", "right comb", "zigzag")


class Node:
    def __init__(self, label, children=()):
        self.label = label
        self.children = list(children)


def as_tree(root):
    return sl.Tree.from_nested(root, lambda node: node.children, lambda node: node.label)


def shaped(rng, shape, size, labels):
    nodes = [Node(label) for label in rng.integers(labels, size=size).tolist()]
    for number in range(1, size):
        spine = (number - 1) // 2 * 2
        parent = {
            "random": rng.integers(number),
            "deep": max(number - 1 - rng.integers(3), 0),
            "chain": number - 1,
            "star": 0,
            "binary": (number - 1) // 2,
        }.get(shape, spine)
        goes_first = shape == "left comb" or (shape == "zigzag" and spine % 4 == 0)
        nodes[parent].children.insert(0 if goes_first else size, nodes[number])
    return as_tree(nodes[0])


def edited(rng, tree, edits, moves=0):
    """After renames, deletions and insertions of one node each, and `moves` of whole subtrees."""
    nodes = [Node(label) for label in tree.labels]
    parents = {}
    for node, head in zip(nodes[1:], tree.heads[1:].tolist(), strict=True):
        nodes[head].children.append(node)
        parents[node] = nodes[head]
    kinds = [*rng.choice(["rename", "delete", "insert"], edits), *["move"] * moves]
    for kind, number in zip(kinds, rng.permutation(len(nodes) - 1) + 1, strict=False):
        node = nodes[number]
        parent = parents[node]
        siblings = parent.children
        place = siblings.index(node)
        label = tree.labels[rng.integers(len(nodes))]
        if kind == "rename":
            node.label = label
        elif kind == "move":
            siblings.insert(rng.integers(len(siblings)), siblings.pop(place))
        elif kind == "delete":
            siblings[place : place + 1] = node.children
            parents.update(dict.fromkeys(node.children, parent))
        else:
            taken = slice(place, place + rng.integers(4))
            new = Node(label, siblings[taken])
            siblings[taken] = [new]
            parents.update({new: parent, **dict.fromkeys(new.children, new)})
    return as_tree(nodes[0])


def syntax_tree(root):
    def label(node):
        names = [getattr(node, field, None) for field in ("id", "name", "arg", "attr")]
        return " ".join([type(node).__name__, *filter(None, names)])

    return sl.Tree.from_nested(root, ast.iter_child_nodes, label)


def unit_cost(a, b, pairs):
    renames = sum(a.labels[i] != b.labels[j] for i, j in np.asarray(pairs).tolist())
    return len(a) + len(b) - 2 * len(pairs) + renames


def records(rng, count, fields, values):
    """Trees of one shape, some of them edited copies, whose leaves have rare labels."""
    heads = np.array([0, *(head for field in range(fields) for head in (0, 2 * field + 1))])
    trees = []
    for number in range(count):
        labels = ["record"]
        for field, value in enumerate(rng.integers(values, size=fields).tolist()):
            labels += [f"field {field}", value]
        is_copy = number > 0 and rng.random() < 0.4
        original = trees[rng.integers(number)] if is_copy else sl.Tree(heads, labels)
        trees.append(edited(rng, original, rng.integers(4)))
    return trees
