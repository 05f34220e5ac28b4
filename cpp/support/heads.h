// Trees as arrays of heads: heads[j] is the parent of node j, and a root is its own head.
#pragma once

#include <cstdint>
#include <vector>

#include "support/span.h"

namespace sl {

using Heads = Span<const int32_t>;

// A node that never reaches a root, or -1. Every head must be a node.
inline int32_t find_cycle(Heads heads) {
  std::vector<int32_t> walk(heads.size, -1);  // the start from which each node was first reached
  for (int32_t start = 0; size_t(start) < heads.size; ++start) {
    int32_t node = start;
    while (walk[node] < 0) {
      walk[node] = start;
      node = heads[node];
    }
    if (walk[node] == start && heads[node] != node) return node;
  }
  return -1;
}

// Each node's children in index order, for heads that form one tree.
class Children {
 public:
  explicit Children(Heads heads) : start_(heads.size + 1), nodes_(heads.size) {
    for (size_t node = 0; node < heads.size; ++node) {
      if (size_t(heads[node]) == node) {
        root = int32_t(node);
      } else {
        ++start_[heads[node]];
      }
    }
    for (size_t node = 0; node < heads.size; ++node) start_[node + 1] += start_[node];
    for (int32_t node = int32_t(heads.size); node-- > 0;) {
      if (node != root) nodes_[--start_[heads[node]]] = node;
    }
  }

  Span<const int32_t> of(int32_t node) const {
    return {nodes_.data() + start_[node], size_t(start_[node + 1] - start_[node])};
  }

  // Children come before their parent, last child first if `mirrored`.
  std::vector<int32_t> postorder(bool mirrored) const {
    std::vector<int32_t> order(nodes_.size());
    std::vector<int32_t> stack = {root};
    // A preorder of the opposite direction, written from the end.
    for (size_t at = order.size(); at-- > 0;) {
      order[at] = stack.back();
      stack.pop_back();
      const auto children = of(order[at]);
      for (size_t c = 0; c < children.size; ++c) {
        stack.push_back(children[mirrored ? children.size - 1 - c : c]);
      }
    }
    return order;
  }

  int32_t root = 0;

 private:
  std::vector<int32_t> start_, nodes_;
};

}  // namespace sl
