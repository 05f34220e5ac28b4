// Searches a kd-tree for all the points of one leaf at once; see KdOps. Only for target.cpp.
//
// A box's distance is summed in the order of its points' distances, and from terms that are no
// larger. So even with rounding it is never above theirs.
#pragma once

#include "simd/vectors.h"

namespace sl::simd {
namespace {

constexpr double kFar = __builtin_inf();

// Taking away zero, unlike adding it, changes no number, and so costs no instruction.
SL_INLINE Doubles broadcast(double value) { return value - Doubles{}; }

// The squared length of difference(axis), for a width of 1 to kWidestKdTree.
template <class Difference>
SL_INLINE Doubles squared_length(size_t width, Difference difference) {
  const auto square = [&](size_t axis) __attribute__((always_inline)) {
    const Doubles along = difference(axis);
    return along * along;
  };
  Doubles sum = square(0);
  size_t axis = 1;
  if (width >= 8) {  // NumPy adds the first eight as a tree
    sum = ((sum + square(1)) + (square(2) + square(3))) +
          ((square(4) + square(5)) + (square(6) + square(7)));
    axis = 8;
  }
  for (; axis < width; ++axis) sum += square(axis);
  return sum;
}

// The points of one leaf. `lane` is the first of a vector of them.
struct LeafPoints {
  LeafPoints(const KdView& tree, size_t leaf)
      : tree(tree), width(tree.width), own(tree.coordinates + leaf * tree.width * kLeafPoints) {}

  SL_INLINE Doubles to_box(size_t lane, size_t node) const {
    const double* lowest = tree.boxes + 2 * node * width;
    return squared_length(width, [&](size_t axis) __attribute__((always_inline)) {
      const auto at = load<Doubles>(own + axis * kLeafPoints + lane);
      return at - smaller(larger(at, broadcast(lowest[axis])), broadcast(lowest[width + axis]));
    });
  }

  // Calls use(point, distances) for each point of another leaf.
  template <class Use>
  SL_INLINE void to_points(size_t lane, size_t leaf, Use use) const {
    const double* other = tree.coordinates + leaf * width * kLeafPoints;
    const size_t count = smaller(kLeafPoints, tree.points - leaf * kLeafPoints);
    for (size_t key = 0; key < count; ++key) {
      use(leaf * kLeafPoints + key,
          squared_length(width, [&](size_t axis) __attribute__((always_inline)) {
            return load<Doubles>(own + axis * kLeafPoints + lane) - other[axis * kLeafPoints + key];
          }));
    }
  }

  const KdView& tree;
  const size_t width;
  const double* own;
};

// Calls compare(lane, other leaf) wherever may_improve(lane, node) holds, near leaves first.
template <class MayImprove, class Compare>
SL_INLINE void walk(const LeafPoints& points, size_t leaf, MayImprove may_improve,
                    Compare compare) {
  constexpr size_t kDeepest = 64;
  const KdNode* nodes = points.tree.nodes;
  uint32_t waiting[kDeepest];
  size_t count = 0;
  uint32_t at = 0;
  while (nodes[at].right != 0) {
    const bool is_left = leaf < nodes[at + 1].end_leaf;
    waiting[count++] = is_left ? nodes[at].right : at + 1;
    at = is_left ? at + 1 : nodes[at].right;
  }
  waiting[count++] = at;
  while (count > 0) {
    at = waiting[--count];
    const KdNode& node = nodes[at];
    if (node.right == 0) {
      for (size_t lane = 0; lane < kLeafPoints; lane += kDoubles) {
        if (may_improve(lane, at)) compare(lane, node.first_leaf);
      }
      continue;
    }
    bool is_wanted = false;
    for (size_t lane = 0; lane < kLeafPoints; lane += kDoubles) is_wanted |= may_improve(lane, at);
    const bool is_left_nearer = points.own[node.axis * kLeafPoints] < node.split;
    waiting[count] = is_left_nearer ? node.right : at + 1;
    waiting[count + 1] = is_left_nearer ? at + 1 : node.right;
    count += is_wanted ? 2 : 0;
  }
}

size_t kd_nearest(const KdView& tree, size_t leaf, size_t k, double* nearest) {
  const LeafPoints points(tree, leaf);
  for (size_t at = 0; at < k * kLeafPoints; ++at) nearest[at] = kFar;
  const double* farthest = nearest + (k - 1) * kLeafPoints;
  const auto may_improve = [&](size_t lane, size_t node) {
    return any_at_most(points.to_box(lane, node), load<Doubles>(farthest + lane));
  };
  size_t measured = 0;
  walk(points, leaf, may_improve, [&](size_t lane, size_t other) {
    measured += kDoubles * kLeafPoints;
    points.to_points(lane, other, [&](size_t point, Doubles distances) {
      if (!any_at_most(distances, load<Doubles>(farthest + lane))) return;
      for (size_t copies = smaller(size_t(tree.copies[point]), k); copies > 0; --copies) {
        // Each rank takes the new distance if that falls between it and the rank before.
        Doubles before = {};
        for (double* rank = nearest + lane; rank < nearest + k * kLeafPoints; rank += kLeafPoints) {
          const auto old = load<Doubles>(rank);
          store(rank, smaller(old, larger(before, distances)));
          before = old;
        }
      }
    });
  });
  return measured;
}

void kd_cheapest_edges(const KdView& tree, size_t leaf, double* costs, double* names) {
  const LeafPoints points(tree, leaf);
  const double* cores = tree.cores + leaf * kLeafPoints;
  const double* components = tree.components + leaf * kLeafPoints;
  const Doubles never = broadcast(__builtin_nan(""));  // which is at most nothing
  for (size_t lane = 0; lane < kLeafPoints; ++lane) names[lane] = kFar;
  const auto may_improve = [&](size_t lane, size_t at) {
    const KdNode& node = tree.nodes[at];
    const Doubles least = larger(points.to_box(lane, at), broadcast(node.least_core));
    const Doubles outside = load<Doubles>(components + lane) == node.component ? never : least;
    return any_at_most(outside, load<Doubles>(costs + lane));
  };
  walk(points, leaf, may_improve, [&](size_t lane, size_t other) {
    const auto core = load<Doubles>(cores + lane);
    const auto component = load<Doubles>(components + lane);
    auto best = load<Doubles>(costs + lane);
    auto name = load<Doubles>(names + lane);
    points.to_points(lane, other, [&](size_t point, Doubles distances) {
      const Doubles reach = larger(distances, larger(core, broadcast(tree.cores[point])));
      const Doubles cost = component == tree.components[point] ? never : reach;
      const Doubles offered = broadcast(tree.names[point]);
      const Doubles on_a_tie = cost == best ? smaller(offered, name) : name;
      name = cost < best ? offered : on_a_tie;
      best = smaller(cost, best);
    });
    store(costs + lane, best);
    store(names + lane, name);
  });
}

constexpr KdOps kKdOps = {kd_nearest, kd_cheapest_edges};

}  // namespace
}  // namespace sl::simd
