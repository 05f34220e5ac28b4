// A tree as arrays in preorder. A subtree is a run of places, and so is any forest of later
// siblings.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tree_edit/indexed_tree.h"

namespace sl {

struct PreorderTree {
  // `mirrored` takes the last child first.
  PreorderTree(const LabelledTree& tree, bool mirrored)
      : nodes(Children(tree.heads).postorder(!mirrored)) {
    std::reverse(nodes.begin(), nodes.end());
    labels.resize(nodes.size());
    sizes.resize(nodes.size());
    hashes.resize(nodes.size());
    std::vector<int32_t> size_of(nodes.size(), 1);
    for (int32_t at = size(); at-- > 0;) {
      labels[at] = tree.label(nodes[at]);
      sizes[at] = size_of[nodes[at]];
      if (at > 0) size_of[tree.heads[nodes[at]]] += sizes[at];
      uint32_t hash = uint32_t(labels[at]);
      for (int32_t child = at + 1; child < end_of(at); child = end_of(child)) {
        hash = mixed(hash) + hashes[child];
      }
      hashes[at] = mixed(hash);
    }
  }

  int32_t size() const { return int32_t(nodes.size()); }
  int32_t end_of(int32_t at) const { return at + sizes[at]; }

  std::vector<int32_t> nodes, labels;
  std::vector<int32_t> sizes;    // of the subtrees
  std::vector<uint32_t> hashes;  // equal for identical subtrees

 private:
  static uint32_t mixed(uint32_t value) {
    value = (value + 1) * 0x9E3779B1u;
    return value ^ (value >> 15);
  }
};

inline bool are_identical(const PreorderTree& a, int32_t x, const PreorderTree& b, int32_t y) {
  const auto same = [&](const std::vector<int32_t>& of_a, const std::vector<int32_t>& of_b) {
    return std::equal(of_a.begin() + x, of_a.begin() + a.end_of(x), of_b.begin() + y);
  };
  return a.hashes[x] == b.hashes[y] && a.sizes[x] == b.sizes[y] && same(a.labels, b.labels) &&
         same(a.sizes, b.sizes);
}

}  // namespace sl
