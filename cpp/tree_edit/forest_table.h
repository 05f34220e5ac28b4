// Zhang-Shasha's table of two subtrees' forests, cell by cell, for any costs; and the walk back
// through such tables that gives an optimal mapping.
//
// Nodes are postorder positions. `Costs` has a type `Cell`, and gives remove(x), insert(y),
// rename(x, y) and subtrees(x, y), the distance between two subtrees. It is told each such distance
// that a table finds, by found(x, y, distance).
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "support/buffer.h"
#include "support/heads.h"
#include "support/stop.h"

namespace sl {

// The (node of a, node of b) pairs that are kept.
using Mapping = std::vector<std::array<int32_t, 2>>;

struct Postorder {
  Postorder(const Children& children, bool mirrored) : nodes(children.postorder(mirrored)) {
    std::vector<uint32_t> sizes(nodes.size(), 1);
    for (uint32_t at = 0; at < nodes.size(); ++at) {
      for (int32_t child : children.of(nodes[at])) sizes[nodes[at]] += sizes[child];
      first.push_back(at + 1 - sizes[nodes[at]]);
    }
    // The highest of the nodes that start at the same leaf.
    std::vector<bool> is_taken(nodes.size());
    for (auto at = uint32_t(nodes.size()); at-- > 0;) {
      if (is_taken[first[at]]) continue;
      is_taken[first[at]] = true;
      keyroots.push_back(at);
      keyroot_nodes += size_of(at);
    }
    std::reverse(keyroots.begin(), keyroots.end());
  }

  size_t size() const { return nodes.size(); }
  uint32_t size_of(uint32_t at) const { return at + 1 - first[at]; }

  std::vector<int32_t> nodes;
  std::vector<uint32_t> first;  // where each node's subtree starts
  std::vector<uint32_t> keyroots;
  double keyroot_nodes = 0;  // the product of two trees' is the number of cells in all tables
};

template <class Costs>
class ForestTable {
 public:
  using Cell = typename Costs::Cell;

  ForestTable(const Postorder& a, const Postorder& b, Costs& costs, Stop& stop)
      : a_(a), b_(b), costs_(costs), stop_(stop) {
    cells_.reserve((a.size() + 1) * (b.size() + 1));
  }

  // Row r and column c hold the distance between the first r nodes of i's subtree and the first c
  // of j's. Returns the distance between the whole subtrees.
  Cell fill(uint32_t i, uint32_t j) {
    const uint32_t top = a_.first[i];
    const uint32_t left = b_.first[j];
    const size_t width = b_.size_of(j) + 1;
    const uint32_t* first = b_.first.data();
    Cell* const table = cells_.data();
    table[0] = 0;
    for (uint32_t y = left; y <= j; ++y) table[y - left + 1] = table[y - left] + costs_.insert(y);

    Cell latest = 0;
    for (uint32_t x = top; x <= i; ++x) {
      const Cell* above = table + (x - top) * width;
      const Cell* before = table + (a_.first[x] - top) * width;
      Cell* row = table + (x - top + 1) * width;
      const bool is_whole_tree = a_.first[x] == top;
      const Cell removal = costs_.remove(x);
      latest = above[0] + removal;
      row[0] = latest;
      for (uint32_t y = left; y <= j; ++y) {
        const size_t c = y - left + 1;
        const bool are_whole_trees = is_whole_tree && first[y] == left;
        const Cell paired = are_whole_trees ? above[c - 1] + costs_.rename(x, y)
                                            : before[first[y] - left] + costs_.subtrees(x, y);
        latest =
            std::min<Cell>(std::min<Cell>(paired, above[c] + removal), latest + costs_.insert(y));
        row[c] = latest;
        if (are_whole_trees) costs_.found(x, y, latest);
      }
      unpolled_ += width;
      if (unpolled_ > kCellsPerPoll) {
        unpolled_ = 0;
        stop_.check();
      }
    }
    return latest;
  }

  // Needs the distances between all subtrees. Of equally good steps it takes a pairing, and then a
  // removal. Each step repeats a sum of `fill`, so floating-point values compare exactly.
  Mapping mapping() {
    Mapping pairs;
    std::vector<std::array<uint32_t, 2>> open = {
        {uint32_t(a_.size() - 1), uint32_t(b_.size() - 1)}};
    while (!open.empty()) {
      const auto [i, j] = open.back();
      open.pop_back();
      fill(i, j);
      const uint32_t top = a_.first[i];
      const uint32_t left = b_.first[j];
      size_t r = a_.size_of(i);
      size_t c = b_.size_of(j);
      const size_t width = c + 1;
      const auto cell = [&](size_t row, size_t column) {
        return cells_.data()[row * width + column];
      };
      while (r > 0 && c > 0) {
        const auto x = uint32_t(top + r - 1);
        const auto y = uint32_t(left + c - 1);
        const size_t r_before = a_.first[x] - top;
        const size_t c_before = b_.first[y] - left;
        const bool are_whole_trees = r_before == 0 && c_before == 0;
        if (are_whole_trees && cell(r, c) == cell(r - 1, c - 1) + costs_.rename(x, y)) {
          pairs.push_back({a_.nodes[x], b_.nodes[y]});
          --r;
          --c;
        } else if (!are_whole_trees &&
                   cell(r, c) == cell(r_before, c_before) + costs_.subtrees(x, y)) {
          open.push_back({x, y});
          r = r_before;
          c = c_before;
        } else if (cell(r, c) == cell(r - 1, c) + costs_.remove(x)) {
          --r;
        } else {
          --c;
        }
      }
    }
    std::sort(pairs.begin(), pairs.end());
    return pairs;
  }

 private:
  static constexpr size_t kCellsPerPoll = 1 << 20;
  const Postorder &a_, &b_;
  Costs& costs_;
  Stop& stop_;
  Buffer<Cell> cells_;
  size_t unpolled_ = 0;
};

}  // namespace sl
