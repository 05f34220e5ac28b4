// Zhang-Shasha's table of two subtrees' forests, cell by cell, for any costs; and the walk back
// through such tables that gives an optimal mapping.
//
// Nodes are postorder positions. `Costs` has a type `Cell`, and gives remove(x), insert(y),
// rename(x, y) and subtrees(x, y), the distance between two subtrees. It is told each such distance
// that a table finds, by found(x, y, distance).
//
// Only the mappings within a Band count (Touzet 2005). Such a mapping pairs two prefixes of the
// postorders only if their lengths differ by no more than the band allows, so each row needs only
// those columns. Nor can it delete enough nodes to reach the deep rows of a table. Unless the band
// is whole, `Cell` must have an infinity, which subtrees(x, y) gives for the pairs not found.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "support/buffer.h"
#include "support/stop.h"
#include "tree_edit/postorder.h"

namespace sl {

// The (node of a, node of b) pairs that are kept.
using Mapping = std::vector<std::array<int32_t, 2>>;

// The most deletions and insertions of a mapping. They differ as the trees' sizes do.
struct Band {
  int64_t deletions, insertions;

  int64_t width() const { return deletions + insertions + 1; }
  bool holds(int64_t surplus) const { return -insertions <= surplus && surplus <= deletions; }
  // What is left after parts of the trees of which the first has `surplus` nodes more.
  Band after(int64_t surplus) const {
    return {deletions - std::max<int64_t>(surplus, 0), insertions - std::max<int64_t>(-surplus, 0)};
  }
  // With this stride, the cells of the band are disjoint, and one more fits after each row's.
  size_t stride(size_t columns) const { return std::min(columns, size_t(width() + 1)); }
};

template <class Costs>
class ForestTable {
 public:
  using Cell = typename Costs::Cell;

  ForestTable(const Postorder& a, const Postorder& b, Band band, Costs& costs, Stop& stop)
      : a_(a), b_(b), band_(band), costs_(costs), stop_(stop) {
    const size_t cells = (a.size() + 1) * band.stride(b.size() + 1) + b.size() + 1;
    cells_.reserve(cells);
    // A cell outside the band is read only to be added to an infinite distance between subtrees.
    if (band.deletions < int64_t(a.size())) std::fill_n(cells_.data(), cells, kInfinity);
  }

  // Row r and column c hold the distance between the first r nodes of i's subtree and the first c
  // of j's. The subtrees' starts and ends lie in the band.
  void fill(uint32_t i, uint32_t j) {
    const uint32_t top = a_.first[i];
    const uint32_t left = b_.first[j];
    const int64_t columns = b_.size_of(j);
    const int64_t surplus = int64_t{top} - left;
    const uint32_t* first = b_.first.data();
    Cell* const table = cells_.data();
    const size_t stride = stride_of(j);
    const auto last_column = [&](int64_t r) {
      return std::min(columns, r + surplus + band_.insertions);
    };
    table[0] = 0;
    for (int64_t c = 1; c <= last_column(0); ++c)
      table[c] = table[c - 1] + costs_.insert(left + c - 1);

    const int64_t spare_depth = band_.after(surplus).deletions;
    int64_t deepest = std::numeric_limits<int64_t>::max();
    for (uint32_t x = top; x <= i; ++x) {
      const bool is_out_of_reach = a_.depth[x] > deepest;
      if (is_out_of_reach) x = ancestor_at(deepest, x);
      const int64_t r = x - top + 1;
      const int64_t low = std::max<int64_t>(r + surplus - band_.deletions, 0);
      const int64_t high = last_column(r);
      Cell* row = table + r * stride;
      Cell* above = row - stride;
      if (is_out_of_reach) std::fill(above + low, above + high + 1, kInfinity);
      if (high > last_column(r - 1)) above[high] = kInfinity;

      const Cell* before = table + (a_.first[x] - top) * stride;
      const bool is_whole_tree = a_.first[x] == top;
      if (is_whole_tree) deepest = a_.depth[x] + spare_depth;
      const Cell removal = costs_.remove(x);
      Cell latest = kInfinity;
      if (low == 0) {
        latest = above[0] + removal;
        row[0] = latest;
      }
      for (int64_t c = std::max<int64_t>(low, 1); c <= high; ++c) {
        const auto y = uint32_t(left + c - 1);
        const bool are_whole_trees = is_whole_tree && first[y] == left;
        const Cell paired = are_whole_trees ? above[c - 1] + costs_.rename(x, y)
                                            : before[first[y] - left] + costs_.subtrees(x, y);
        latest =
            std::min<Cell>(std::min<Cell>(paired, above[c] + removal), latest + costs_.insert(y));
        row[c] = latest;
        if (are_whole_trees) costs_.found(x, y, latest);
      }
      unpolled_ += high - low + 1;
      if (unpolled_ > kCellsPerPoll) {
        unpolled_ = 0;
        stop_.check();
      }
    }
  }

  // Needs the distances between the subtrees, and a finite one between the trees. Of equally good
  // steps it takes a pairing, and then a removal. Each step repeats a sum of `fill`, so
  // floating-point values compare exactly.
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
      const size_t stride = stride_of(j);
      const auto cell = [&](size_t row, size_t column) {
        return cells_.data()[row * stride + column];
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
  static constexpr Cell kInfinity = std::numeric_limits<Cell>::infinity();

  size_t stride_of(uint32_t j) const { return band_.stride(b_.size_of(j) + 1); }

  // The node at `depth` on the path of a deeper `leaf`.
  uint32_t ancestor_at(int64_t depth, uint32_t leaf) const {
    uint32_t node = a_.keyroot_of[leaf];
    while (a_.depth[node] < depth) node = a_.first_child[node];
    return node;
  }

  const Postorder &a_, &b_;
  const Band band_;
  Costs& costs_;
  Stop& stop_;
  Buffer<Cell> cells_;
  size_t unpolled_ = 0;
};

}  // namespace sl
