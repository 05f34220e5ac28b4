"""Slow, plain versions of the tree kernels."""

from functools import cache

import numpy as np


def forward_tree(states):
    x = np.ascontiguousarray(states, dtype=np.float64)  # NumPy sums strided rows in another order
    heads, distances = [0], [0.0]
    for j in range(1, len(x)):
        squared = ((x[:j] - x[j]) ** 2).sum(axis=1)
        heads.append(int(np.flatnonzero(squared == squared.min())[-1]))
        distances.append(np.sqrt(squared.min()))
    return np.array(heads), np.array(distances)


def nested(heads, labels=None):
    """The tree as (label, children) tuples."""
    labels = range(len(heads)) if labels is None else labels

    def build(node):
        children = [c for c, head in enumerate(heads) if head == node and c != node]
        return labels[node], tuple(build(child) for child in children)

    return build(next(node for node, head in enumerate(heads) if head == node))


@cache
def size(forest):
    return sum(1 + size(children) for _, children in forest)


@cache
def tree_edit(a, b):
    @cache
    def between(f, g):
        if not f or not g:
            return size(f) + size(g)
        (x, below_x), (y, below_y) = f[-1], g[-1]
        return min(
            between(f[:-1] + below_x, g) + 1,
            between(f, g[:-1] + below_y) + 1,
            between(f[:-1], g[:-1]) + between(below_x, below_y) + (x != y),
        )

    return between((a,), (b,))


def weighted_edit(a, b, delete, insert, rename):
    """Of heads, with arrays over their nodes."""

    @cache
    def between(f, g):
        options = []
        if f:
            options.append(between(f[:-1] + f[-1][1], g) + delete[f[-1][0]])
        if g:
            options.append(between(f, g[:-1] + g[-1][1]) + insert[g[-1][0]])
        if f and g:
            (x, below_x), (y, below_y) = f[-1], g[-1]
            options.append(between(f[:-1], g[:-1]) + between(below_x, below_y) + rename[x][y])
        return min(options, default=0)

    return between((nested(a),), (nested(b),))


def orders(heads):
    """Each node's place in preorder and in postorder."""
    children = [[] for _ in heads]
    for node, head in enumerate(heads):
        if head == node:
            stack = [(node, False)]
        else:
            children[head].append(node)
    before, after = [], []
    while stack:
        node, is_leaving = stack.pop()
        (after if is_leaving else before).append(node)
        if not is_leaving:
            stack += [(node, True), *((child, False) for child in children[node][::-1])]
    return np.argsort(before), np.argsort(after)


def is_mapping(a, b, pairs):
    """One to one, and it keeps ancestry and order: so it keeps both preorder and postorder."""
    firsts, seconds = np.reshape(pairs, (-1, 2)).astype(int).T
    return len(set(firsts)) == len(set(seconds)) == len(pairs) and all(
        (np.argsort(x[firsts]) == np.argsort(y[seconds])).all()
        for x, y in zip(orders(a), orders(b), strict=True)
    )


def mapping_cost(pairs, delete, insert, rename):
    firsts, seconds = pairs.T
    unpaired = np.delete(delete, firsts).sum() + np.delete(insert, seconds).sum()
    return unpaired + rename[firsts, seconds].sum()


def top_down(a, b):
    @cache
    def align(f, g):
        if not f or not g:
            return size(f) + size(g)
        return min(
            align(f[:-1], g) + size(f[-1:]),
            align(f, g[:-1]) + size(g[-1:]),
            align(f[:-1], g[:-1]) + top_down(f[-1], g[-1]),
        )

    return (a[0] != b[0]) + align(a[1], b[1])


def edges(heads):
    return {(node, int(head)) for node, head in enumerate(heads) if head != node}


def random_tree(rng, n, shuffle=True):
    reach = int(rng.choice([1, 2, 4, n]))
    heads = np.array([0] + [rng.integers(max(0, j - reach), j) for j in range(1, n)])
    names = rng.permutation(n) if shuffle else np.arange(n)
    renamed = np.empty(n, dtype=np.int64)
    renamed[names] = names[heads]
    return renamed


def zigzag(n):
    """A spine that continues through the first and the last child in turn."""
    heads, spine = [0], 0
    while len(heads) + 2 <= n:
        heads += [spine, spine]
        spine = len(heads) - 1 - len(heads) // 2 % 2
    return np.array(heads)
