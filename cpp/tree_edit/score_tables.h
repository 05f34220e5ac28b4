// Zhang-Shasha's tables of scores inside a corridor. Only for zhang_shasha.cpp.
//
// Notation, for row node i and column node j, with "forest" the forest of a node's children:
//   inside(i, j)  = score of i's forest against j's forest
//   subtree(i, j) = max(inside(i, j) + score of pairing i with j,
//                       subtree(i, any child of j), subtree(any child of i, j))
// `inside` needs the forest table only when both nodes have several children. And subtree(i, j) is
// inside(i, j) + 1 or + 2: it takes equal labels to gain the second point. So the maximum over j's
// children, which no vector can take, is needed only above the nodes that have i's label.
//
// Whatever lies outside the corridor reads as zero, which every mapping scores. So a result is
// always the score of some mapping, and is the best one if the corridor holds that.
#pragma once

#include <algorithm>
#include <vector>

#include "tree_edit/window.h"
#include "tree_edit/zhang_shasha.h"

namespace sl {

inline size_t lane_groups(size_t lanes) { return runs_of(lanes, simd::kEditLanes); }

template <class Cell>
class ScoreTables {
 public:
  using Block = IndexedTree::Block;

  ScoreTables(const EditPlan& plan, simd::EditRow<Cell> edit_row, EditScratch& scratch, Stop& stop)
      : a_(*plan.rows), b_(*plan.columns), edit_row_(edit_row), scratch_(scratch), stop_(stop) {
    size_t columns = 0;
    for (const Block& block : b_.blocks) columns = std::max(columns, block.columns);
    const size_t row_cells =
        round_up(columns * b_.cells_per_column(), kCacheLine / sizeof(uint16_t));
    depth_starts_.assign(a_.levels + 2, 0);
    for (size_t depth = 0; depth <= a_.levels; ++depth) {
      depth_starts_[depth + 1] = depth_starts_[depth] + lane_groups(depth);
    }
    stack_.resize(depth_starts_.back());
    stack_cells_ = (1 + stack_.size()) * row_cells;
    zeros_ = reinterpret_cast<Cell*>(scratch.rows.reserve(stack_cells_ * sizeof(Cell)));
    std::fill_n(zeros_, row_cells, Cell{0});
    for (size_t at = 0; at < stack_.size(); ++at) stack_[at].cells = zeros_ + (at + 1) * row_cells;

    first_equal_.reserve(a_.size());
    for (const IndexedTree::Row& row : a_.rows) {
      const auto is_before = [&](const Place& place) { return place.label < row.label; };
      first_equal_.push_back(first_not(all_of(b_.places), is_before));
    }
  }

  // Calls on_row(i, block, scores) with row node i's subtree score for each slot of each block.
  template <class OnRow>
  int64_t best_score(const Corridor& corridor, OnRow on_row) {
    // A block leaves its subtree scores for the later ones. A single block needs only one row.
    const size_t cells = b_.kept_count + (b_.blocks.size() > 1 ? table_cells(corridor) : 0);
    Cell* table = reinterpret_cast<Cell*>(scratch_.table.reserve(cells * sizeof(Cell)));
    if (scratch_.windows.size() < corridor.size()) scratch_.windows.resize(corridor.size());
    // A single stretch is the whole table, which reads no cell that it has not written.
    const bool needs_zeros = corridor.size() > 1;
    if (needs_zeros && !is_zeroed_) std::fill_n(zeros_, stack_cells_, Cell{0});
    is_zeroed_ = needs_zeros;
    for (size_t block = 0; block < b_.blocks.size(); ++block) {
      run(block, corridor, table, on_row);
      for (ForestRow& row : stack_) {
        if (needs_zeros) clear(row, nullptr);
        row.window = nullptr;
      }
    }
    return scores_[b_.blocks.back().size() - 1];  // the roots come last
  }

 private:
  using Place = IndexedTree::Place;
  static constexpr size_t kCellsPerPoll = 1 << 20;

  // A row of the forest table, for kEditLanes of the open paths. It is zero outside its window.
  struct ForestRow {
    Cell* cells = nullptr;
    const Window* window = nullptr;
  };

  size_t kept_in(const Stretch& stretch) const {
    return b_.kept_before[stretch.end_column] - b_.kept_before[stretch.first_column];
  }

  size_t table_cells(const Corridor& corridor) const {
    size_t cells = 0;
    uint32_t first_row = 0;
    for (const Stretch& stretch : corridor) {
      cells += (stretch.end_row - first_row) * kept_in(stretch);
      first_row = stretch.end_row;
    }
    return cells;
  }

  template <class OnRow>
  void run(size_t block_index, const Corridor& corridor, Cell* table, OnRow on_row) {
    block_index_ = uint32_t(block_index);
    block_ = &b_.blocks[block_index];
    scores_.assign(a_.levels * block_->size(), 0);
    inside_.resize(block_->size() + 1);
    fresh_ = false;
    uint32_t entered[2] = {};  // the slots that an earlier window has reached
    for (size_t at = 0; at < corridor.size(); ++at) {
      stretch_ = corridor[at];
      const uint32_t first_row = at == 0 ? 0 : corridor[at - 1].end_row;
      const size_t pitch = b_.blocks.size() > 1 ? kept_in(stretch_) : 0;
      Cell* subtree = table;  // by kept node, of which the table holds only the stretch's
      if (pitch > 0) subtree += b_.kept_count - b_.kept_before[stretch_.first_column];
      table += (stretch_.end_row - first_row) * pitch;
      if (stretch_.end_column <= block_->first_position) continue;
      if (stretch_.first_column > block_->last_position) break;

      scratch_.windows[at].place(b_, *block_, stretch_);
      window_ = &scratch_.windows[at];
      for (const int part : {0, 1}) {
        const auto [first, end] = window_->slots[part];
        std::fill(inside_.data() + std::max(first, entered[part]), inside_.data() + end, Cell{0});
        entered[part] = end;
      }
      for (uint32_t i = first_row; i < stretch_.end_row; ++i, subtree += pitch) {
        if (pitch > 0 && i + 1 < stretch_.end_row) prefetch(subtree + pitch);
        on_row(i, *block_, advance(i, subtree));
      }
    }
  }

  // Each open path has a row of scores: the best subtree(child of i, j), and then i's own.
  const Cell* advance(uint32_t i, Cell* subtree) {
    const IndexedTree::Row& row = a_.rows[i];
    Cell* scores = scores_.data() + row.level * block_->size();
    if (row.children == 0) {
      fresh_ = true;
      for (const auto [first, end] : window_->slots) {
        std::fill(scores + first, scores + end, Cell{kScoreOfRename});
      }
    } else {
      if (row.children > 1) find_inside(row, scores);
      raise_to(scores, inside_.data(), kScoreOfRename);
    }
    reward_equal_labels(i, subtree, scores);

    if (row.kept || b_.blocks.size() > 1) {  // an only child's scores serve only later blocks
      for (const Block::Run& run : window_->runs) {
        std::copy_n(scores + run.slot, run.size, subtree + run.kept);
      }
    }
    if (row.kept) {
      if (row.keyroot) raise_to(scores - block_->size(), scores, 0);
      advance_forests(row, subtree);
      fresh_ = false;
    } else if (!row.keyroot) {
      find_inside_of_parent(row, subtree, scores);
    }
    unpolled_ += block_->size() + window_->columns * lane_groups(row.level + 1);
    if (unpolled_ > kCellsPerPoll) {
      unpolled_ = 0;
      stop_.check();
    }
    return scores;
  }

  // The table is too large for the cache, and a block uses only a part of each row.
  void prefetch(const Cell* subtree) const {
    for (const auto [first, end] : window_->tiers) {
      if (first == end) continue;
      const size_t last = block_->nodes[end - 1].node;
      for (size_t j = block_->nodes[first].node; j <= last; j += kCacheLine / sizeof(Cell)) {
        __builtin_prefetch(subtree + j);
      }
    }
  }

  ForestRow* rows_at(size_t depth) { return stack_.data() + depth_starts_[depth]; }

  // For a row node with several children. A column leaf's entry is always zero.
  void find_inside(const IndexedTree::Row& row, const Cell* below) {
    Cell* inside = inside_.data();
    for (const auto [first, end] : window_->slots) {
      if (first < end) inside[first] = 0;  // whose only child may lie before the window
    }
    const Cell* forests =
        rows_at(row.level + 1)[row.level / simd::kEditLanes].cells + row.level % simd::kEditLanes;
    for (const auto [slot, cell] : window_->branching) inside[slot] = forests[cell];
    for (const auto [child, parent] : window_->only_children) {
      inside[parent] = std::max(inside[child], below[child]);
    }
  }

  // For a row node that is an only child: its subtree is its parent's forest.
  void find_inside_of_parent(const IndexedTree::Row& row, const Cell* subtree, const Cell* scores) {
    Cell* inside = inside_.data();
    const uint32_t* parents = block_->parents.data();
    const auto offer = [&](uint32_t slot, Cell score) {
      inside[slot] = std::max(inside[slot], score);
    };
    for (const auto [first, end] : window_->slots) {
      if (row.children == 0) {
        std::copy(block_->inner.data() + first, block_->inner.data() + end, inside + first);
      } else {
        for (size_t slot = first; slot < end; ++slot) offer(parents[slot], scores[slot]);
      }
    }
    if (row.children == 0) {
      for (uint32_t slot : rewarded_) inside[parents[slot]] = kScoreOfEqual;
    }
    for (const auto [child, parent] : window_->earlier) offer(parent, subtree[child]);
  }

  void raise_to(Cell* __restrict scores, const Cell* __restrict others, Cell added) const {
    for (const auto [first, end] : window_->slots) {
      for (size_t j = first; j < end; ++j) scores[j] = std::max(scores[j], Cell(others[j] + added));
    }
  }

  // Each score rises at most once, by one point, so this is linear however many labels are equal.
  void reward_equal_labels(uint32_t i, const Cell* subtree, Cell* scores) {
    const Block& block = *block_;
    const IndexedTree::Row& row = a_.rows[i];
    const uint32_t end_column = stretch_.end_column;
    rewarded_.clear();
    const auto raise_from = [&](uint32_t slot, Cell score) {
      while (slot < block.size() && scores[slot] < score && block.positions[slot] < end_column) {
        scores[slot] = score;
        rewarded_.push_back(slot);
        slot = block.parents[slot];
      }
    };
    const Place end{row.label, block_index_, end_column, 0};
    for (auto equal = first_equal_in_window(i); equal != all_of(b_.places).end() && *equal < end;
         ++equal) {
      const Cell inside = row.children == 0 ? 0 : inside_[equal->slot];
      raise_from(equal->slot, Cell(inside + kScoreOfEqual));
    }
    for (const auto [child, parent] : window_->earlier) {
      if (scores[parent] < subtree[child]) raise_from(parent, subtree[child]);
    }
  }

  // Most labels are rare, so the search gallops.
  const Place* first_equal_in_window(uint32_t i) const {
    const Place wanted{a_.rows[i].label, block_index_, stretch_.first_column, 0};
    const Place* first = first_equal_[i];
    const Place* end = all_of(b_.places).end();
    ptrdiff_t step = 1;
    for (; step <= end - first && first[step - 1] < wanted; step *= 2) first += step;
    return std::lower_bound(first, first + std::min(step - 1, end - first), wanted);
  }

  // The rows at depth `level` are from just before this node's path began, and those one deeper are
  // the latest. A keyroot closes its lane, and its rows become the enclosing path's latest.
  void advance_forests(const IndexedTree::Row& row, const Cell* subtree) {
    ForestRow* earlier = rows_at(row.level);
    ForestRow* latest = rows_at(row.level + 1);
    const size_t lanes = row.keyroot ? row.level : row.level + 1;
    for (size_t g = 0; g < lane_groups(lanes); ++g) {
      if (latest[g].window != window_) clear(latest[g], window_);
      latest[g].window = window_;
      const Cell* before = g < lane_groups(row.level) ? earlier[g].cells : zeros_;
      Cell* out = latest[g].cells;
      edit_row_(window_->tiers.data(), window_->tiers.size(), block_->nodes.data(),
                {subtree, before, fresh_ ? before : out, out, lanes - g * simd::kEditLanes});
      if (row.keyroot) std::swap(earlier[g], latest[g]);
    }
  }

  // Zeroes a row's columns before the `next` window, or all of them.
  void clear(ForestRow& row, const Window* next) const {
    const size_t cells = b_.cells_per_column();
    for (size_t tier = 0; row.window && tier < row.window->tiers.size(); ++tier) {
      auto [first, end] = row.window->tiers[tier];
      if (next) end = std::min(end, next->tiers[tier].first);
      std::fill(row.cells + first * cells, row.cells + end * cells, Cell{0});
    }
  }

  const IndexedTree &a_, &b_;
  const simd::EditRow<Cell> edit_row_;
  EditScratch& scratch_;
  Stop& stop_;
  Cell* zeros_;  // a row of them, which the stack follows
  size_t stack_cells_;
  bool is_zeroed_ = false;
  std::vector<ForestRow> stack_;
  std::vector<size_t> depth_starts_;
  std::vector<Cell> scores_, inside_;
  std::vector<uint32_t> rewarded_;
  // For each row node, the first column node with its label.
  std::vector<const Place*> first_equal_;

  uint32_t block_index_ = 0;
  const Block* block_ = nullptr;
  Stretch stretch_{};
  const Window* window_ = nullptr;
  bool fresh_ = false;  // the innermost open path has no row of its own yet
  size_t unpolled_ = 0;
};

}  // namespace sl
