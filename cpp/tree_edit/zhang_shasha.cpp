#include "tree_edit/zhang_shasha.h"

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "simd/dispatch.h"

namespace sl {
namespace {

using simd::kEditLanes;
using Block = IndexedTree::Block;

constexpr double kMaxSteps = 1e11;
constexpr double kMaxBytes = 12e9;
constexpr double kGigabyte = 1e9;
constexpr size_t kCellsPerPoll = 1 << 20;

size_t lane_groups(size_t lanes) { return runs_of(lanes, kEditLanes); }

bool fits_16_bits(const IndexedTree& a, const IndexedTree& b) {
  return kScoreOfEqual * std::min(a.size(), b.size()) <= UINT16_MAX;
}

// One row of zeros, and a row per lane group for each depth of the stack of open paths.
double stack_rows(const IndexedTree& tree) {
  const double levels = double(tree.levels);
  return 1 + levels + levels * levels / (2 * kEditLanes);
}

// Notation, for row node i and column node j, with "forest" the forest of a node's children:
//   inside(i, j)  = score of i's forest against j's forest
//   subtree(i, j) = max(inside(i, j) + score of pairing i with j,
//                       subtree(i, any child of j), subtree(any child of i, j))
// `inside` needs the forest table only when both nodes have several children.
template <class Cell>
class Solver {
 public:
  Solver(const EditPlan& plan, simd::EditRow<Cell> edit_row, Buffer<char>& scratch, Stop& stop)
      : a_(*plan.rows), b_(*plan.columns), edit_row_(edit_row), stop_(stop) {
    size_t columns = 0;
    for (const Block& block : b_.blocks) columns = std::max(columns, block.columns);
    row_cells_ = round_up(columns * kEditLanes, kCacheLine / sizeof(uint16_t));
    stack_.resize(a_.levels + 1);
    size_t rows = 1;
    for (size_t depth = 0; depth <= a_.levels; ++depth) rows += lane_groups(depth);
    const size_t cells = rows * row_cells_ + a_.size() * (b_.kept_count + 1);
    zeros_ = reinterpret_cast<Cell*>(scratch.reserve(cells * sizeof(Cell)));
    std::fill(zeros_, zeros_ + row_cells_, Cell{0});
    Cell* next = zeros_ + row_cells_;
    for (size_t depth = 0; depth <= a_.levels; ++depth) {
      for (size_t g = 0; g < lane_groups(depth); ++g) {
        stack_[depth].push_back(next);
        next += row_cells_;
      }
    }
    table_ = next;
  }

  int64_t best_score() {
    for (const Block& block : b_.blocks) run(block);
    return scores_.back();
  }

 private:
  void run(const Block& block) {
    const size_t count = block.nodes.size();
    below_.resize(a_.levels * count);
    scores_.resize(count);
    against_forest_.resize(count);
    of_children_.resize(count + 1);
    bool fresh = false;  // the innermost open path has no row of its own yet
    size_t work = 0;
    for (size_t i = 0; i < a_.size(); ++i) {
      const IndexedTree::Row& row = a_.rows[i];
      Cell* subtree = table_ + i * (b_.kept_count + 1);
      uint32_t* below = below_.data() + row.level * count;
      if (row.children == 0) {
        fresh = true;
        score_leaf(block, row.label, subtree);
      } else if (row.children > 1) {
        score_subtrees<true>(block, row, below, subtree);
      } else {
        score_subtrees<false>(block, row, below, subtree);
      }
      // Hand the scores to the parent, which is on this path or on the enclosing one.
      if (!row.keyroot) {
        std::copy(scores_.begin(), scores_.end(), below);
      } else if (row.level > 0) {
        uint32_t* outer = below - count;
        for (size_t j = 0; j < count; ++j) outer[j] = std::max(outer[j], scores_[j]);
      }
      if (row.kept) {
        advance_forests(block, row, subtree, fresh);
        fresh = false;
      }
      work += count + block.columns * lane_groups(row.level + 1);
      if (work > kCellsPerPoll) {
        work = 0;
        stop_.check();
      }
    }
  }

  // A leaf has an equal in the subtrees that hold its label, and is renamed in the many others.
  void score_leaf(const Block& block, int32_t label, Cell* subtree) {
    if (&block == &b_.blocks.front()) {
      std::fill(subtree, subtree + b_.kept_count, Cell{kScoreOfRename});
    }
    std::fill(scores_.begin(), scores_.end(), kScoreOfRename);
    std::copy(block.inner.begin(), block.inner.end(), against_forest_.begin());
    const auto found_in = [&](size_t j) {
      scores_[j] = kScoreOfEqual;
      subtree[block.nodes[j].kept] = kScoreOfEqual;
    };
    const auto found_below = [&](uint32_t j) {
      while (j < block.nodes.size() && against_forest_[j] < kScoreOfEqual) {
        against_forest_[j] = kScoreOfEqual;
        found_in(j);
        j = block.nodes[j].parent;
      }
    };
    for (const auto& child : block.earlier) {
      if (subtree[child.kept] == kScoreOfEqual) found_below(child.parent);
    }
    // Counting first is a vector loop, and usually shows that there is nothing to find.
    uint32_t matches = 0;
    for (int32_t other : block.labels) {
      if (other == label) ++matches;
    }
    for (size_t j = 0; matches > 0; ++j) {
      if (block.labels[j] != label) continue;
      --matches;
      found_in(j);
      found_below(block.nodes[j].parent);
    }
  }

  // below[j] is the best subtree(child of i, j). On entry against_forest_[j] scores the previous
  // row node's subtree against j's forest, which is inside(i, j) if that node is i's only child.
  template <bool kBranching>
  __attribute__((noinline)) void score_subtrees(const Block& block, const IndexedTree::Row& row,
                                                const uint32_t* below, Cell* __restrict subtree) {
    uint32_t* __restrict of_children = of_children_.data();
    uint32_t* __restrict against_forest = against_forest_.data();
    uint32_t* __restrict scores = scores_.data();
    std::fill(of_children_.begin(), of_children_.end(), 0);
    for (const auto& child : block.earlier) {
      of_children[child.parent] =
          std::max<uint32_t>(of_children[child.parent], subtree[child.kept]);
    }
    const Cell* forests =
        kBranching && !block.forests.empty()
            ? stack_[row.level + 1][row.level / kEditLanes] + row.level % kEditLanes
            : zeros_;
    const int32_t label = row.label;
    const Block::Node* nodes = block.nodes.data();
    const int32_t* labels = block.labels.data();
    const uint32_t* inner = block.inner.data();
    uint32_t forest_against_previous = 0;
    const size_t count = block.nodes.size();
    for (size_t j = 0; j < count; ++j) {
      const Block::Node& node = nodes[j];
      uint32_t inside = against_forest[j];
      if constexpr (kBranching) {
        const uint32_t unless_leaf = -inner[j];  // all ones or none: a branch would mispredict
        inside = std::max<uint32_t>(forests[node.column * kEditLanes],
                                    forest_against_previous & unless_leaf);
        forest_against_previous = std::max(inside, below[j]);
      }
      const uint32_t paired = inside + (labels[j] == label ? kScoreOfEqual : kScoreOfRename);
      const uint32_t score = std::max(std::max(paired, below[j]), of_children[j]);
      against_forest[j] = std::max(inside, of_children[j]);
      of_children[node.parent] = std::max(of_children[node.parent], score);
      scores[j] = score;
      subtree[node.kept] = Cell(score);
    }
  }

  // stack_[level] holds the rows from just before this node's path began, and stack_[level + 1]
  // the latest ones. A keyroot closes its lane, and its rows become the enclosing path's latest.
  void advance_forests(const Block& block, const IndexedTree::Row& row, const Cell* subtree,
                       bool fresh) {
    std::vector<Cell*>& earlier = stack_[row.level];
    std::vector<Cell*>& latest = stack_[row.level + 1];
    const size_t lanes = row.keyroot ? row.level : row.level + 1;
    for (size_t g = 0; g < lane_groups(lanes); ++g) {
      const Cell* before = g < earlier.size() ? earlier[g] : zeros_;
      edit_row_(block.forests.data(), block.forests.size(), b_.span.data(), subtree, before,
                fresh ? before : latest[g], latest[g], lanes - g * kEditLanes);
      if (row.keyroot) std::swap(earlier[g], latest[g]);
    }
  }

  const IndexedTree &a_, &b_;
  const simd::EditRow<Cell> edit_row_;
  Stop& stop_;
  size_t row_cells_;
  Cell *zeros_, *table_;
  std::vector<std::vector<Cell*>> stack_;
  std::vector<uint32_t> below_, scores_, against_forest_, of_children_;
};

EditPlan estimate(const IndexedTree& rows, const IndexedTree& columns) {
  const double n = double(rows.size());
  const double m = double(columns.size());
  const double kept = double(columns.kept_count + 1);
  const double cells = n * kept + stack_rows(rows) * kept * kEditLanes;
  const double cell_bytes = fits_16_bits(rows, columns) ? sizeof(uint16_t) : sizeof(uint32_t);
  const double bytes_of_below = sizeof(uint32_t) * m * double(rows.levels);
  const double forest_steps = rows.sweeps * columns.columns;
  const double subtree_steps = 2 * n * m;
  return {&rows, &columns, forest_steps + subtree_steps, cells * cell_bytes + bytes_of_below};
}

}  // namespace

EditPlan plan(EditTree& a, EditTree& b) {
  EditPlan best{};
  IndexedTree* columns = nullptr;
  const auto cost = [](const EditPlan& plan) { return plan.steps + plan.bytes; };
  const auto consider = [&](IndexedTree& as_rows, IndexedTree& as_columns) {
    const EditPlan option = estimate(as_rows, as_columns);
    if (columns && cost(option) >= cost(best)) return;
    best = option;
    columns = &as_columns;
  };
  for (int side : {0, 1}) {
    consider(a.sides[side], b.sides[side]);
    consider(b.sides[side], a.sides[side]);
  }
  if (best.steps > kMaxSteps || best.bytes > kMaxBytes) {
    char message[320];
    std::snprintf(message, sizeof message,
                  "the tree edit distance of these trees (%zu and %zu nodes) needs %.1e steps and "
                  "%.1f GB, past the limits of %.0e steps and %.0f GB; use fewer nodes, the "
                  "top-down method or the edge edit distance",
                  a.sides[0].size(), b.sides[0].size(), best.steps, best.bytes / kGigabyte,
                  kMaxSteps, kMaxBytes / kGigabyte);
    throw std::length_error(message);
  }
  columns->build_blocks();
  return best;
}

int64_t zhang_shasha(const EditPlan& plan, Buffer<char>& scratch, Stop& stop) {
  const simd::Kernels& kernels = simd::kernels();
  const int64_t score =
      fits_16_bits(*plan.rows, *plan.columns)
          ? Solver<uint16_t>(plan, kernels.edit_row16, scratch, stop).best_score()
          : Solver<uint32_t>(plan, kernels.edit_row32, scratch, stop).best_score();
  return int64_t(plan.rows->size() + plan.columns->size()) - score;
}

}  // namespace sl
