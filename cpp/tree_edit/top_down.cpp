#include "tree_edit/top_down.h"

#include <algorithm>
#include <stdexcept>

namespace sl {
namespace {

constexpr double kMaxPairs = 2e10;
constexpr size_t kStepsPerPoll = 1 << 16;
constexpr int64_t kNotScored = -1;

std::vector<double> nodes_per_depth(Heads heads, const Children& children) {
  const std::vector<int32_t> order = children.postorder(false);
  std::vector<int32_t> depth(heads.size);
  std::vector<double> counts(heads.size);
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    if (*node != children.root) depth[*node] = depth[heads[*node]] + 1;
    ++counts[depth[*node]];
  }
  return counts;
}

// The alignment of two nodes' children, paused at cell (i, j) while a pair of them is scored.
struct Frame {
  Span<const int32_t> a, b;
  size_t row;  // offset of its one table row
  size_t i = 0, j = 0;
  int64_t diagonal = 0;
};

}  // namespace

int64_t top_down(const LabelledTree& a, const LabelledTree& b, Stop& stop) {
  const Children of_a(a.heads);
  const Children of_b(b.heads);
  const auto wide_a = nodes_per_depth(a.heads, of_a);
  const auto wide_b = nodes_per_depth(b.heads, of_b);
  double pairs = 0;
  for (size_t k = 0; k < std::min(wide_a.size(), wide_b.size()); ++k) {
    pairs += wide_a[k] * wide_b[k];
  }
  if (pairs > kMaxPairs) {
    throw std::length_error(
        "the top-down distance of these trees compares more than 2e10 pairs of nodes; use fewer "
        "nodes or the edge edit distance");
  }

  std::vector<int64_t> rows(2);
  std::vector<Frame> stack = {{{&of_a.root, 1}, {&of_b.root, 1}, 0}};
  int64_t inside = kNotScored;  // score of the frame that just ended, if any
  for (size_t steps = 1; !stack.empty(); ++steps) {
    stop.check_every(kStepsPerPoll, steps);
    Frame& frame = stack.back();
    if (frame.i == frame.a.size) {
      inside = rows.back();
      rows.resize(frame.row);
      stack.pop_back();
      continue;
    }
    const int32_t u = frame.a[frame.i];
    const int32_t v = frame.b[frame.j];
    if (inside == kNotScored && of_a.of(u).size > 0 && of_b.of(v).size > 0) {
      stack.push_back({of_a.of(u), of_b.of(v), rows.size()});
      rows.resize(rows.size() + of_b.of(v).size + 1);
      continue;
    }
    int64_t* cell = &rows[frame.row + frame.j + 1];
    const int64_t of_children = inside == kNotScored ? 0 : inside;
    const int64_t of_nodes = a.label(u) == b.label(v) ? kScoreOfEqual : kScoreOfRename;
    const int64_t paired = frame.diagonal + of_children + of_nodes;
    frame.diagonal = *cell;
    *cell = std::max({*cell, cell[-1], paired});
    inside = kNotScored;
    ++frame.j;
    if (frame.j == frame.b.size) {
      ++frame.i;
      frame.j = 0;
      frame.diagonal = 0;
    }
  }
  return int64_t(a.heads.size + b.heads.size) - inside;
}

}  // namespace sl
