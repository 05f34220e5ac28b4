// A tree as arrays in postorder, for the tables that are filled cell by cell.
#pragma once

#include <cstdint>
#include <vector>

#include "support/heads.h"

namespace sl {

// A *path* runs from a leaf up through first children, and its top is a keyroot.
struct Postorder {
  static constexpr uint32_t kNone = UINT32_MAX;

  Postorder(const Children& children, bool mirrored)
      : nodes(children.postorder(mirrored)),
        first(nodes.size()),
        first_child(nodes.size(), kNone),
        depth(nodes.size()),
        keyroot_of(nodes.size(), kNone) {
    std::vector<uint32_t> open;  // the subtrees whose parent is still to come
    for (uint32_t at = 0; at < size(); ++at) {
      const size_t degree = children.of(nodes[at]).size;
      first[at] = at;
      if (degree > 0) {
        first_child[at] = open[open.size() - degree];
        first[at] = first[first_child[at]];
        open.resize(open.size() - degree);
      }
      open.push_back(at);
      keyroot_of[first[at]] = at;
      ++depth[first[at]];
    }
    // So far `depth` counts the subtrees that start at each place.
    uint32_t enclosing = 0;
    for (uint32_t at = 0; at < size(); ++at) {
      enclosing += depth[at];
      depth[at] = --enclosing;
      if (first[at] == at) leaves.push_back(at);
      if (keyroot_of[first[at]] != at) continue;
      keyroots.push_back(at);
      keyroot_nodes += size_of(at);
    }
  }

  size_t size() const { return nodes.size(); }
  uint32_t size_of(uint32_t at) const { return at + 1 - first[at]; }

  std::vector<int32_t> nodes;
  std::vector<uint32_t> first;  // where each node's subtree starts
  std::vector<uint32_t> first_child, depth;
  std::vector<uint32_t> keyroot_of;  // by leaf
  std::vector<uint32_t> leaves, keyroots;
  double keyroot_nodes = 0;  // the product of two trees' is the number of cells in all tables
};

}  // namespace sl
