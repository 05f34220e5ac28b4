// What a stretch of a corridor leaves of a block of the column tree.
#pragma once

#include <algorithm>
#include <vector>

#include "support/span.h"
#include "tree_edit/corridor.h"

namespace sl {

class Window {
 public:
  using Block = IndexedTree::Block;
  struct Slots {
    uint32_t first, end;
  };

  // Keeps its buffers from one use to the next.
  void place(const IndexedTree& tree, const Block& block, const Stretch& stretch) {
    const uint32_t first_kept = tree.kept_before[stretch.first_column];
    const uint32_t end_kept = tree.kept_before[stretch.end_column];
    const simd::EditColumn* nodes = block.nodes.data();
    tiers.clear();
    columns = 0;
    for (const auto [first, end] : block.tiers) {
      const auto found =
          within(Span<const simd::EditColumn>{nodes + first, end - first}, first_kept, end_kept,
                 [](const simd::EditColumn& each) { return each.node; });
      tiers.push_back({uint32_t(found.begin() - nodes), uint32_t(found.end() - nodes)});
      columns += found.size;
    }
    runs.clear();
    for (const Block::Run& run : block.runs) {
      const uint32_t first = std::max(run.kept, first_kept);
      const uint32_t end = std::min(run.kept + run.size, end_kept);
      if (first < end) runs.push_back({run.slot + first - run.kept, first, end - first});
    }

    const uint32_t* positions = block.positions.data();
    const auto slots_among = [&](size_t first, size_t end) {
      const auto found =
          within(Span<const uint32_t>{positions + first, end - first}, stretch.first_column,
                 stretch.end_column, [](uint32_t position) { return position; });
      return Slots{uint32_t(found.begin() - positions), uint32_t(found.end() - positions)};
    };
    slots[0] = slots_among(0, block.kept_slots);
    slots[1] = slots_among(block.kept_slots, block.size());
    branching = within(all_of(block.branching), stretch.first_column, stretch.end_column,
                       [&](Block::Branching node) { return positions[node.slot]; });
    only_children =
        within(all_of(block.only_children), stretch.first_column, stretch.end_column - 1,
               [&](Block::Link link) { return positions[link.child]; });
    earlier = within(all_of(block.earlier), first_kept, end_kept,
                     [](Block::Link link) { return link.child; });
  }

  size_t columns;
  Slots slots[2];  // of the kept nodes, and of the others
  std::vector<simd::Columns> tiers;
  std::vector<Block::Run> runs;
  Span<const Block::Branching> branching;
  Span<const Block::Link> only_children, earlier;

 private:
  // The items whose key, by which they are sorted, is at least `first` and less than `end`.
  template <class T, class Key>
  static Span<const T> within(Span<const T> items, uint32_t first, uint32_t end, Key key) {
    const auto first_from = [&](uint32_t bound) {
      return first_not(items, [&](const T& item) { return key(item) < bound; });
    };
    const T* start = first_from(first);
    return {start, size_t(first_from(end) - start)};
  }
};

}  // namespace sl
