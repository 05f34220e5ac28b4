// A balanced kd-tree whose leaves fill the lanes of simd::KdOps. A point's *place* is its number
// in the order of the leaves.
#pragma once

#include <vector>

#include "simd/kernels.h"
#include "support/stop.h"

namespace sl {

struct KdTree {
  // `rows` is [points, width], and there is at least one point.
  KdTree(const std::vector<double>& rows, size_t width, int threads, Stop& stop);

  size_t leaves() const { return nodes[0].end_leaf; }

  size_t width;
  std::vector<int32_t> points;             // by place
  std::vector<simd::KdNode> nodes;         // in preorder
  std::vector<double> boxes, coordinates;  // as in simd::KdView
};

}  // namespace sl
