#include "tree_edit/small.h"

#include <algorithm>

namespace sl {
namespace {

constexpr uint8_t kNoNode = UINT8_MAX;

// Nodes by their position in postorder.
struct SmallTree {
  explicit SmallTree(const LabelledTree& tree) : size(tree.heads.size) {
    uint8_t first_child[kSmallTree];
    uint8_t next_sibling[kSmallTree];
    std::fill_n(first_child, kSmallTree, kNoNode);
    uint8_t node = 0;
    for (auto child = uint8_t(size); child-- > 0;) {
      const int32_t head = tree.heads[child];
      if (head == child) {
        node = child;
      } else {
        next_sibling[child] = first_child[head];
        first_child[head] = child;
      }
    }
    uint8_t start_of[kSmallTree];
    start_of[node] = 0;
    for (uint8_t at = 0; at < size;) {
      const uint8_t child = first_child[node];
      if (child != kNoNode) {
        first_child[node] = next_sibling[child];
        start_of[child] = at;
        node = child;
        continue;
      }
      labels[at] = tree.label(node);
      start[at] = start_of[node];
      const auto head = uint8_t(tree.heads[node]);
      if (head == node || start_of[head] != start_of[node]) keyroots[keyroot_count++] = at;
      node = head;
      ++at;
    }
  }

  size_t size;
  size_t keyroot_count = 0;
  int32_t labels[kSmallTree];
  uint8_t start[kSmallTree];  // of the node's subtree
  uint8_t keyroots[kSmallTree];
};

class Solver {
 public:
  Solver(const LabelledTree& a, const LabelledTree& b) : a_(a), b_(b) {}

  int64_t distance() {
    score_leaves(a_, b_, [&](size_t i, size_t j) -> uint8_t& { return subtree_[i][j]; });
    score_leaves(b_, a_, [&](size_t j, size_t i) -> uint8_t& { return subtree_[i][j]; });
    for (size_t x = 0; x < a_.keyroot_count; ++x) {
      const size_t i = a_.keyroots[x];
      if (a_.start[i] == i) continue;
      for (size_t y = 0; y < b_.keyroot_count; ++y) {
        const size_t j = b_.keyroots[y];
        if (b_.start[j] != j) score_paths(i, j);
      }
    }
    return int64_t(a_.size + b_.size) - subtree_[a_.size - 1][b_.size - 1];
  }

 private:
  // A leaf has an equal in the subtrees that hold its label, and is renamed in the others.
  template <class Entry>
  static void score_leaves(const SmallTree& tree, const SmallTree& other, Entry entry) {
    for (size_t i = 0; i < tree.size; ++i) {
      if (tree.start[i] != i) continue;
      size_t past_equal = 0;
      for (size_t j = 0; j < other.size; ++j) {
        past_equal = other.labels[j] == tree.labels[i] ? j + 1 : past_equal;
        entry(i, j) = past_equal > other.start[j] ? kScoreOfEqual : kScoreOfRename;
      }
    }
  }

  // forest_[i + 1][j + 1] scores the nodes from each keyroot's start up to i and j.
  void score_paths(size_t a_top, size_t b_top) {
    const size_t a_start = a_.start[a_top];
    const size_t b_start = b_.start[b_top];
    std::fill_n(forest_[a_start], kSmallTree + 1, 0);
    for (size_t i = a_start; i <= a_top; ++i) {
      const uint8_t* above = forest_[i];
      const uint8_t* before = forest_[a_.start[i]];
      uint8_t* row = forest_[i + 1];
      uint32_t best = 0;
      row[b_start] = 0;
      const bool on_path = a_.start[i] == a_start;
      for (size_t j = b_start; j <= b_top; ++j) {
        const bool both_whole = on_path && b_.start[j] == b_start;
        const uint32_t pairing = a_.labels[i] == b_.labels[j] ? kScoreOfEqual : kScoreOfRename;
        const uint32_t paired =
            both_whole ? above[j] + pairing : before[b_.start[j]] + subtree_[i][j];
        best = std::max(best, std::max<uint32_t>(above[j + 1], paired));
        row[j + 1] = uint8_t(best);
        if (both_whole) subtree_[i][j] = uint8_t(best);
      }
    }
  }

  const SmallTree a_, b_;
  uint8_t subtree_[kSmallTree][kSmallTree];
  uint8_t forest_[kSmallTree + 1][kSmallTree + 1];
};

}  // namespace

int64_t small_zhang_shasha(const LabelledTree& a, const LabelledTree& b) {
  return Solver(a, b).distance();
}

}  // namespace sl
