#include "tree_edit/top_down.h"

#include <algorithm>
#include <stdexcept>

namespace sl {
namespace {

std::vector<double> nodes_per_depth(Heads heads, const Children& children) {
  std::vector<int32_t> order = children.postorder(false), depth(heads.size);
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

// Like zhang_shasha, it maximises 2 per equal pair and 1 per rename.
int64_t top_down(const LabelledTree& a, const LabelledTree& b, Stop& stop) {
  const Children of_a(a.heads), of_b(b.heads);
  const auto wide_a = nodes_per_depth(a.heads, of_a), wide_b = nodes_per_depth(b.heads, of_b);
  double pairs = 0;
  for (size_t k = 0; k < std::min(wide_a.size(), wide_b.size()); ++k)
    pairs += wide_a[k] * wide_b[k];
  if (pairs > 2e10) {
    throw std::length_error(
        "the top-down distance of these trees compares more than 2e10 pairs of nodes; use fewer "
        "nodes or the edge edit distance");
  }

  std::vector<int64_t> rows(2);
  std::vector<Frame> stack = {{{&of_a.root, 1}, {&of_b.root, 1}, 0}};
  int64_t inside = -1;  // score of the frame that just ended, if any
  for (size_t steps = 1; !stack.empty(); ++steps) {
    if (steps % 65536 == 0) stop.check();
    Frame& frame = stack.back();
    if (frame.i == frame.a.size) {
      inside = rows.back();
      rows.resize(frame.row);
      stack.pop_back();
      continue;
    }
    const int32_t u = frame.a[frame.i], v = frame.b[frame.j];
    if (inside < 0 && of_a.of(u).size && of_b.of(v).size) {
      stack.push_back({of_a.of(u), of_b.of(v), rows.size()});
      rows.resize(rows.size() + of_b.of(v).size + 1);
      continue;
    }
    int64_t* cell = &rows[frame.row + frame.j + 1];
    const int64_t paired =
        frame.diagonal + std::max<int64_t>(inside, 0) + 1 + (a.label(u) == b.label(v));
    frame.diagonal = *cell;
    *cell = std::max({*cell, cell[-1], paired});
    inside = -1;
    if (++frame.j == frame.b.size) ++frame.i, frame.j = 0, frame.diagonal = 0;
  }
  return int64_t(a.heads.size + b.heads.size) - inside;
}

}  // namespace sl
