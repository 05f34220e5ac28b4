// The steps of Prim's algorithm (1957), with the tie rule of edge.h, for rows from any source.
#pragma once

#include <limits>

#include "simd/dispatch.h"
#include "spanning_tree/edge.h"

namespace sl {

template <class T>
class PrimSteps {
 public:
  static constexpr T kNoEdge = std::numeric_limits<T>::infinity();

  // A root is its own head, at the cost kNoEdge.
  struct Step {
    int32_t node, head;
    T cost;
  };

  void reset(int32_t n) {
    n_ = n;
    costs_.assign(n, kNoEdge);
    from_.assign(n, 0);
    least_ = kNoEdge;
  }

  // Adds the next node to the forest. Its edges must then be offered.
  Step take() {
    const int32_t node = next_node(least_);
    costs_[node] = kInTree;
    return {node, least_ == kNoEdge ? node : int32_t(from_[node]), least_};
  }

  // The edges cost sign * weights.
  simd::Relaxed offer(int32_t node, const T* weights, T sign) {
    const simd::Relaxed found =
        ops_.relax(weights, sign, node, {costs_.data(), from_.data(), size_t(n_)});
    least_ = T(found.least);
    return found;
  }

 private:
  static constexpr T kInTree = std::numeric_limits<T>::quiet_NaN();

  // The node at the end of the first edge of this cost. With no edge, the lowest node that is left.
  int32_t next_node(T cost) const {
    const auto find_from = [&](int32_t start) {
      return int32_t(ops_.find(costs_.data(), cost, start, n_));
    };
    const auto edge_of = [&](int32_t node) { return Edge(cost, int32_t(from_[node]), node); };
    int32_t best = find_from(0);
    if (cost == kNoEdge) return best;
    for (int32_t node = best + 1; node < n_; ++node) {
      if (!(costs_[node] == cost)) node = find_from(node);
      if (node < n_ && edge_of(node) < edge_of(best)) best = node;
    }
    return best;
  }

  const simd::PrimOps<T>& ops_ =
      simd::variant_for<T>(simd::kernels().prim32, simd::kernels().prim64);
  int32_t n_ = 0;
  T least_ = kNoEdge;
  std::vector<T> costs_, from_;
};

}  // namespace sl
