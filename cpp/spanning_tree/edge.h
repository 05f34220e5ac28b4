// Undirected edges, and the tie rule of all minimum spanning trees here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

namespace sl {

// Edges are ranked by cost, then by their lower node, and then by their higher one. That makes the
// tree unique: it is the one that Kruskal's algorithm finds by reading a matrix row by row.
struct Edge {
  Edge(double cost, int32_t a, int32_t b) : cost(cost), low(std::min(a, b)), high(std::max(a, b)) {}

  bool operator<(const Edge& other) const {
    return std::tie(cost, low, high) < std::tie(other.cost, other.low, other.high);
  }

  double cost;
  int32_t low, high;
};

// The tree of the first of each group of identical points. Costs are squared distances.
struct PointTree {
  std::vector<Edge> edges;
  std::vector<double> cores;  // by token, for those first points
};

// Roots each tree of a forest at its lowest node. Fills heads [nodes] and, unless null, the cost of
// each node's edge to its head, which is 0 for a root.
void root_forest(const std::vector<Edge>& forest, size_t nodes, int32_t* heads, double* costs);

}  // namespace sl
