#include "spanning_tree/kd_tree.h"

#include <algorithm>

#include "support/buffer.h"
#include "support/parallel.h"
#include "support/span.h"

namespace sl {
namespace {

using simd::kLeafPoints;

constexpr size_t kSampledForAxis = 24;
constexpr size_t kLeavesPerTask = 512;

struct Keyed {
  double key;
  int32_t point;
};

// As std::nth_element, but its passes have no branches, which random keys would mispredict.
void select(Keyed* first, Keyed* wanted, Keyed* end) {
  constexpr ptrdiff_t kFew = 12;
  constexpr int kMostPasses = 40;  // equal keys can keep a pass from gaining anything
  for (int pass = 0; pass < kMostPasses && end - first > kFew; ++pass) {
    const auto [low, high] = std::minmax(first->key, end[-1].key);
    const double pivot = std::clamp(first[(end - first) / 2].key, low, high);
    Keyed* boundary = first;
    for (Keyed* at = first; at < end; ++at) {
      const Keyed item = *at;
      *at = *boundary;
      *boundary = item;
      boundary += item.key < pivot ? 1 : 0;
    }
    if (boundary == wanted) return;
    if (boundary == first) break;
    (wanted < boundary ? end : first) = boundary;
  }
  std::nth_element(first, wanted, end, [](Keyed a, Keyed b) { return a.key < b.key; });
}

class Builder {
 public:
  Builder(const std::vector<double>& rows, KdTree& tree)
      : rows_(rows), tree_(tree), order_(tree.points.size()) {
    for (size_t at = 0; at < order_.size(); ++at) order_[at].point = int32_t(at);
  }

  // Gives an inner node its two children.
  void split(uint32_t at) {
    simd::KdNode& node = tree_.nodes[at];
    const uint32_t middle = (node.first_leaf + node.end_leaf) / 2;
    const Span<Keyed> own = points_of(node);
    node.axis = widest_axis(own);
    for (Keyed& each : own) each.key = row(each.point)[node.axis];
    Keyed* median = order_.data() + middle * kLeafPoints;
    select(own.begin(), median, own.end());
    node.split =
        std::min_element(median, std::min(median + kLeafPoints, own.end()), [](Keyed a, Keyed b) {
          return a.key < b.key;
        })->key;
    node.right = at + 2 * (middle - node.first_leaf);
    tree_.nodes[at + 1] = {node.first_leaf, middle, 0, 0, 0, 0, 0};
    tree_.nodes[node.right] = {middle, node.end_leaf, 0, 0, 0, 0, 0};
  }

  void finish_subtree(uint32_t top) {
    const uint32_t end = top + 2 * leaves_of(top) - 1;
    for (uint32_t at = top; at < end; ++at) {
      if (leaves_of(at) > 1) {
        split(at);
      } else {
        fill_leaf(at);
      }
    }
  }

  uint32_t leaves_of(uint32_t at) const {
    return tree_.nodes[at].end_leaf - tree_.nodes[at].first_leaf;
  }

 private:
  const double* row(int32_t point) const { return rows_.data() + point * tree_.width; }

  Span<Keyed> points_of(const simd::KdNode& node) {
    const size_t first = node.first_leaf * kLeafPoints;
    return {order_.data() + first, std::min(node.end_leaf * kLeafPoints, order_.size()) - first};
  }

  uint32_t widest_axis(Span<Keyed> own) const {
    uint32_t widest = 0;
    double most = 0;
    for (uint32_t axis = 0; axis < tree_.width; ++axis) {
      double lowest = row(own[0].point)[axis];
      double highest = lowest;
      for (size_t at = 0; at < own.size; at += 1 + own.size / kSampledForAxis) {
        lowest = std::min(lowest, row(own[at].point)[axis]);
        highest = std::max(highest, row(own[at].point)[axis]);
      }
      if (highest - lowest <= most) continue;
      most = highest - lowest;
      widest = axis;
    }
    return widest;
  }

  void fill_leaf(uint32_t at) {
    const size_t width = tree_.width;
    const size_t leaf = tree_.nodes[at].first_leaf;
    const Span<Keyed> own = points_of(tree_.nodes[at]);
    for (size_t lane = 0; lane < own.size; ++lane)
      tree_.points[leaf * kLeafPoints + lane] = own[lane].point;
    for (size_t axis = 0; axis < width; ++axis) {
      double* lanes = tree_.coordinates.data() + (leaf * width + axis) * kLeafPoints;
      double lowest = row(own[0].point)[axis];
      double highest = lowest;
      for (size_t lane = 0; lane < kLeafPoints; ++lane) {
        lanes[lane] = row(own[std::min(lane, own.size - 1)].point)[axis];
        lowest = std::min(lowest, lanes[lane]);
        highest = std::max(highest, lanes[lane]);
      }
      tree_.boxes[2 * at * width + axis] = lowest;
      tree_.boxes[(2 * at + 1) * width + axis] = highest;
    }
  }

  const std::vector<double>& rows_;
  KdTree& tree_;
  std::vector<Keyed> order_;
};

}  // namespace

KdTree::KdTree(const std::vector<double>& rows, size_t width, int threads, Stop& stop)
    : width(width), points(rows.size() / width) {
  const size_t leaf_count = runs_of(points.size(), kLeafPoints);
  nodes.resize(2 * leaf_count - 1);
  nodes[0].end_leaf = uint32_t(leaf_count);
  boxes.resize(2 * nodes.size() * width);
  coordinates.resize(leaf_count * width * kLeafPoints);

  // The nodes of one level differ by at most a leaf.
  Builder builder(rows, *this);
  std::vector<uint32_t> level = {0};
  while (builder.leaves_of(level[0]) > kLeavesPerTask) {
    parallel_for(level.size(), threads, stop,
                 [&](size_t task, int) { builder.split(level[task]); });
    std::vector<uint32_t> next;
    for (const uint32_t at : level) next.insert(next.end(), {at + 1, nodes[at].right});
    level = std::move(next);
  }
  parallel_for(level.size(), threads, stop,
               [&](size_t task, int) { builder.finish_subtree(level[task]); });

  for (size_t at = nodes.size(); at-- > 0;) {
    if (nodes[at].right == 0) continue;
    double* box = boxes.data() + 2 * at * width;
    const double* left = box + 2 * width;
    const double* right = boxes.data() + 2 * nodes[at].right * width;
    for (size_t axis = 0; axis < width; ++axis) {
      box[axis] = std::min(left[axis], right[axis]);
      box[width + axis] = std::max(left[width + axis], right[width + axis]);
    }
  }
}

}  // namespace sl
