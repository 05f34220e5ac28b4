// Maximum spanning arborescences of dense graphs: Tarjan's O(n^2) form of Chu-Liu/Edmonds (1977).
//
// A single root, or a single child of a fixed root, is enforced in the same solve by ranking edges
// on (not a root edge, score). Reduced scores are float64. Among equal scores a node takes the
// latest head.
//
// Extra memory: a float64 row per contracted node on the current path, and, if the input's rows
// are heads and it is not symmetric, a transposed copy of the columns that take part in a cycle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "support/graphs.h"

namespace sl {

struct Rooting {
  int32_t root;  // -1: the diagonal scores each node as a root. Otherwise below every length.
  bool single;   // one root; or, with a fixed root, one child of it
};

struct NoTree {
  size_t graph;
  std::string cause;
  bool invalid_score;  // a NaN or +inf, rather than a lack of edges
};

// -inf is no edge. Fills heads [graphs, nodes], with -1 as padding, and totals [graphs].
// Throws NoTree for the first graph that has none.
template <class T>
void max_arborescences(const Graphs<T>& graphs, const int64_t* lengths, Rooting rooting,
                       int32_t* heads, double* totals, int threads, Stop& stop);

}  // namespace sl
