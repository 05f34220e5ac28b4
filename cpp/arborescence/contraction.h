// What the dense and the sparse solver share: the walk that finds cycles, and why a graph has no
// tree.
//
// `Solver` derives from Contraction<Solver, Node>, and gives:
//   bool choose_edge(id)        finds the node's best edge from outside; false if it has none
//   int32_t source_of(id)       the original node that this edge leaves
//   bool root_edge_is_best(id)
//   bool take_root_edge(id)     false if the node has none
//   int32_t contract(from)      replaces the path's end, back to `from`, by a new node
//   void leave_path(id)
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "arborescence/arborescence.h"

namespace sl {

enum class Visit { kNew, kOnPath, kDone };

inline std::string node_name(int32_t node) { return "node " + std::to_string(node); }

inline NoTree invalid_score(size_t graph, int32_t head, int32_t dependent, double score) {
  const std::string edge = "the score from " + node_name(head) + " to " + node_name(dependent);
  return {graph, edge + (std::isnan(score) ? " is NaN" : " is +inf"), true};
}

inline NoTree no_incoming_edge(size_t graph, int32_t node) {
  return {graph, node_name(node) + " has no incoming edge", false};
}

// A `Node` is an original node or a contracted cycle, with a union-find `leader` and a `state`.
template <class Solver, class Node>
class Contraction {
 protected:
  static constexpr int32_t kNone = -1;

  explicit Contraction(Rooting rooting) : rooting_(rooting) {}

  int32_t root_of(int32_t node) const { return rooting_.root < 0 ? node : rooting_.root; }

  // The outermost cycle that contains the node, or else the node itself.
  int32_t outermost(int32_t id) {
    while (nodes_[id].leader != id) {
      const int32_t two_up = nodes_[nodes_[id].leader].leader;
      nodes_[id].leader = two_up;
      id = two_up;
    }
    return id;
  }

  // Follows best edges backwards from each node, until they reach a root or close a cycle.
  void contract_cycles(size_t graph, int32_t original_nodes) {
    Solver& solver = static_cast<Solver&>(*this);
    int32_t rooted = kNone;
    for (int32_t start = 0; start < original_nodes; ++start) {
      if (nodes_[start].state != Visit::kNew) continue;
      path_.assign(1, start);
      while (true) {
        const int32_t id = path_.back();
        nodes_[id].state = Visit::kOnPath;
        if (!solver.choose_edge(id) || (!rooting_.single && solver.root_edge_is_best(id))) {
          if (!solver.take_root_edge(id)) throw unreachable(graph, id);
          if (rooting_.single && rooted != kNone) throw two_roots(graph, rooted, id);
          rooted = id;
          break;
        }
        const int32_t from = outermost(solver.source_of(id));
        if (nodes_[from].state == Visit::kDone) break;
        path_.push_back(nodes_[from].state == Visit::kNew ? from : solver.contract(from));
      }
      for (int32_t id : path_) {
        nodes_[id].state = Visit::kDone;
        solver.leave_path(id);
      }
    }
  }

  const Rooting rooting_;
  std::vector<Node> nodes_;
  std::vector<int32_t> path_;

 private:
  std::string name_of_a_member(int32_t id) {
    int32_t node = 0;
    while (outermost(node) != id) ++node;
    return node_name(node);
  }

  NoTree unreachable(size_t graph, int32_t id) {
    return {graph, name_of_a_member(id) + " cannot be reached from a root", false};
  }

  NoTree two_roots(size_t graph, int32_t first, int32_t second) {
    const std::string both = name_of_a_member(first) + " and " + name_of_a_member(second);
    const char* root = rooting_.root < 0 ? "root" : "child of the root";
    return {graph, both + " cannot both be reached from a single " + root, false};
  }
};

}  // namespace sl
