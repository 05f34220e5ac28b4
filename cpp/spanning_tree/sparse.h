// Minimum spanning forests of lists of edges: Kruskal's algorithm (1956), with a radix sort.
// It runs on the cheapest edges first, after which most of the others lie within one tree, and need
// no sorting. Nor do edges that are listed in order, as equal ones are.
// About O(m) time. Memory: 16 bytes an edge, and 12 a node.
#pragma once

#include <cstdint>
#include <vector>

#include "arborescence/sparse.h"

namespace sl {

// kByNodes is the tie rule of edge.h. kAsListed is that of a stable sort, as networkx has.
enum class Ties { kByNodes, kAsListed };

// Each edge costs its score, which is not NaN. Infinite costs are edges too, and loops are ignored.
// Returns the places of the forest's edges in the list, from the cheapest.
std::vector<int32_t> sparse_spanning_forest(const EdgeList& edges, Ties ties, Stop& stop);

}  // namespace sl
