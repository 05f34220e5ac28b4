"""Best trees by trying every assignment of heads, and by plain recursive contraction."""

import itertools
from functools import cache

import numpy as np


def is_forest(heads):
    ancestors = np.asarray(heads)
    for _ in range(len(heads).bit_length()):
        ancestors = ancestors[ancestors]
    return bool((np.asarray(heads)[ancestors] == ancestors).all())


def allowed(heads, root=None, forest=False, single_child=False):
    roots = [node for node, head in enumerate(heads) if head == node]
    if root is None:
        return forest or len(roots) == 1
    return roots == [root] and (not single_child or list(heads).count(root) <= 2)


@cache
def all_trees(n, **mode):
    candidates = itertools.product(range(n), repeat=n)
    return np.array([h for h in candidates if allowed(h, **mode) and is_forest(h)])


def total(scores, heads, root=None):
    nodes = np.array([node for node in range(len(scores)) if node != root], dtype=int)
    return scores[np.asarray(heads)[..., nodes], nodes].astype(np.float64).sum(axis=-1)


def brute_force(scores, **mode):
    return total(scores, all_trees(len(scores), **mode), mode.get("root")).max()


def chu_liu_edmonds(scores):
    """The best total under root 0, for a complete graph."""
    s, result = np.array(scores, dtype=np.float64), 0.0
    while len(s) > 1:
        np.fill_diagonal(s, -np.inf)
        result += s[:, 1:].max(axis=0).sum()
        s[:, 1:] -= s[:, 1:].max(axis=0)
        heads, walk = s.argmax(axis=0), [len(s) - 1]
        while walk[-1] != 0 and heads[walk[-1]] not in walk:
            walk.append(heads[walk[-1]])
        group = walk[-2:] if walk[-1] == 0 else walk[walk.index(heads[walk[-1]]) :]
        s[min(group)], s[:, min(group)] = s[group].max(axis=0), s[:, group].max(axis=1)
        rest = [node for node in range(len(s)) if node not in group or node == min(group)]
        s = s[np.ix_(rest, rest)]
    return result


def nested_cycles(n, dtype=np.float64):
    """Each contraction under root 0 closes a new cycle with the next node. The best is a chain."""
    scores = np.full((n, n), -1, dtype)
    nodes = np.arange(1, n - 1)
    scores[0] = -2 * n
    scores[nodes, nodes + 1] = 2
    scores[nodes + 1, nodes] = 1
    return scores
