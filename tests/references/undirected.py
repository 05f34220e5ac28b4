"""Kruskal's algorithm over every pair, and a test of projectivity."""

import itertools

import numpy as np


def kruskal(costs):
    """The heads of the minimum spanning forest of the upper triangle, with ties in row order."""
    n = len(costs)
    rows, columns = np.triu_indices(n, 1)
    tree_of = list(range(n))
    neighbours = [[] for _ in range(n)]
    order = np.argsort(costs[rows, columns], kind="stable")
    for a, b in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if tree_of[a] != tree_of[b] and costs[a, b] < np.inf:
            old = tree_of[b]
            tree_of = [tree_of[a] if tree == old else tree for tree in tree_of]
            neighbours[a].append(b)
            neighbours[b].append(a)
    heads = [None] * n
    for root in range(n):
        waiting = [(root, root)]
        for node, head in waiting:
            if heads[node] is None:
                heads[node] = head
                waiting += [(other, node) for other in neighbours[node]]
    return heads


def squared_distances(points):
    points = np.ascontiguousarray(points, np.float64)
    return np.array([((points - point) ** 2).sum(1) for point in points])


def reachability(distances, min_samples):
    cores = np.sort(distances, axis=1)[:, min_samples - 1]
    return np.maximum(distances, np.maximum.outer(cores, cores))


def directions(points):
    points = np.ascontiguousarray(points, np.float64)
    return points / np.sqrt((points * points).sum(1, keepdims=True))


def is_projective(heads):
    """No two edges cross, if each root has one from the left of all nodes."""
    spans = [(-1, v) if head == v else sorted((head, v)) for v, head in enumerate(heads)]
    return not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(spans, 2))


def best_projective_total(scores):
    """Of the trees under node 0, by recursion on who is the head of a span."""
    known = {}

    def under(head, begin, end):
        """The best score of the nodes from `begin` to before `end`, as descendants of `head`."""
        if (head, begin, end) not in known:
            totals = [
                scores[head][child]
                + under(child, begin, child)
                + under(child, child + 1, stop)
                + under(head, stop, end)
                for child in range(begin, end)
                for stop in range(child + 1, end + 1)
            ]
            known[head, begin, end] = max(totals, default=0)
        return known[head, begin, end]

    return under(0, 1, len(scores))
