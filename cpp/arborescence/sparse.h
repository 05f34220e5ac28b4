// Maximum spanning arborescences of sparse graphs: Tarjan's O(m log n) form of Chu-Liu/Edmonds
// (1977), with pairing heaps. Roots and ties are ranked as in arborescence.h.
//
// Each node's incoming edges are sorted once, so a heap holds nodes, by their best edge that is
// left. Memory: 16 bytes an edge, and about 170 a node.
#pragma once

#include <cstdint>

#include "arborescence/arborescence.h"

namespace sl {

// Edges may be parallel, and a loop scores its node as a root. Both counts are below 2^30.
struct EdgeList {
  const int32_t *heads, *dependents;
  const double* scores;  // -inf is no edge
  size_t count, nodes;
};

// Fills `chosen` [nodes] with each node's incoming edge, and -1 for a fixed root. Of equal
// parallel edges the first is taken. Returns the total, or throws NoTree.
double max_sparse_arborescence(const EdgeList& edges, Rooting rooting, int32_t* chosen, Stop& stop);

}  // namespace sl
