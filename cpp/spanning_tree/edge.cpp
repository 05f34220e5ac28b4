#include "spanning_tree/edge.h"

#include "support/disjoint_sets.h"

namespace sl {

// Plucks leaves. A leaf's one remaining edge is the XOR of all its edges and those already plucked.
void root_forest(const std::vector<Edge>& forest, size_t nodes, int32_t* heads, double* costs) {
  std::vector<int32_t> degree(nodes), remaining(nodes);
  DisjointSets trees(nodes);
  for (int32_t e = 0; size_t(e) < forest.size(); ++e) {
    trees.join(forest[e].low, forest[e].high);
    for (int32_t end : {forest[e].low, forest[e].high}) {
      ++degree[end];
      remaining[end] ^= e;
    }
  }
  for (int32_t start = 0; size_t(start) < nodes; ++start) {
    if (trees.leader(start) == start) {
      heads[start] = start;
      if (costs) costs[start] = 0;
    }
    for (int32_t leaf = start; degree[leaf] == 1 && trees.leader(leaf) != leaf;
         leaf = heads[leaf]) {
      const Edge& edge = forest[remaining[leaf]];
      heads[leaf] = edge.low == leaf ? edge.high : edge.low;
      if (costs) costs[leaf] = edge.cost;
      degree[leaf] = 0;
      --degree[heads[leaf]];
      remaining[heads[leaf]] ^= remaining[leaf];
    }
  }
}

}  // namespace sl
