// Frequent subtrees of trees over the same, uniquely labelled nodes (FREQT's meaning; StructLens,
// section 4.2). A pattern is a connected set of edges, supported by the layers that have them all.
//
// Patterns are never listed: there are tens of millions. Each node gets a table that counts the
// patterns rooted at it by (layers, size), built from its children's. The tables give the total,
// and guide a search that only ever steps towards a pattern that it will return.
#pragma once

#include <cstdint>
#include <vector>

#include "support/heads.h"
#include "support/stop.h"

namespace sl {

// Preconditions: at most 1,024 forests, 1 <= size <= 32, min_support >= 1.
// Both functions throw std::length_error if the tables outgrow their limits.
struct Mining {
  std::vector<Heads> layers;
  int size, min_support;
};

// With modulus 0, exact if below 2^53 and otherwise approximate. Else exact modulo it (< 2^26).
double count_subtrees(const Mining& mining, uint32_t modulus, Stop& stop);

struct Pattern {
  std::vector<int32_t> nodes, heads;  // in preorder; the first node is its own head
  std::vector<int32_t> layers;
};

struct Ranking {
  size_t top;
  bool by_absence;
  bool distinct;  // passes over a pattern if half of its nodes are in those returned before it
};

// Order: longer absence (if `by_absence`); higher support; lower root; the lower list of layers;
// then, at the first difference in preorder, the deeper node, or else the lower one.
std::vector<Pattern> top_subtrees(const Mining& mining, const Ranking& ranking, Stop& stop);

}  // namespace sl
