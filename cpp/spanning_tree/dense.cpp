#include "spanning_tree/dense.h"

#include <cmath>
#include <limits>
#include <stdexcept>

#include "spanning_tree/prim.h"

namespace sl {
namespace {

// Mirror images may differ by this share of their size and that of a usual edge of the tree. It
// allows for distances that come from a matrix product in float32.
constexpr double kRounding = 1e-4;
constexpr size_t kRowsPerPoll = 64;
constexpr size_t kMaxNodes = size_t{1} << std::numeric_limits<float>::digits;

template <class T>
class Prim {
 public:
  Prim(const Graphs<T>& graphs, double sign, Stop& stop)
      : graphs_(graphs),
        // A symmetric matrix may as well be read by its columns, if those are contiguous.
        stride_(graphs.dependent_stride == 1 ? graphs.head_stride : graphs.dependent_stride),
        sign_(T(sign)),
        stop_(stop) {}

  double solve(size_t graph, int32_t n, int32_t* heads) {
    std::fill_n(heads, graphs_.nodes, -1);
    graph_ = graph;
    n_ = n;
    data_ = graphs_.data + ptrdiff_t(graph) * graphs_.graph_stride;
    steps_.reset(n);
    sizes_.clear();
    double total = 0;
    uint32_t asymmetry = 0;
    for (int32_t step = 0; step < n; ++step) {
      stop_.check_every(kRowsPerPoll, step);
      const auto [node, head, cost] = steps_.take();
      heads[node] = head;
      if (head != node) {
        total += sign_ * cost;
        sizes_.push_back(std::abs(cost));
      }
      const simd::Relaxed found = steps_.offer(node, row(node), sign_);
      if (found.invalid) check_row(node);
      asymmetry ^= found.hash;
    }
    if (asymmetry != 0) check_symmetry();
    return total;
  }

 private:
  static constexpr T kNoEdge = PrimSteps<T>::kNoEdge;

  const T* row(int32_t node) const { return data_ + node * stride_; }

  BadWeight bad_weight(int32_t a, int32_t b, bool is_asymmetric) const {
    if (graphs_.dependent_stride != 1) std::swap(a, b);
    return {graph_, a, b, is_asymmetric};
  }

  void check_row(int32_t node) const {
    for (int32_t other = 0; other < n_; ++other) {
      if (other != node && !(sign_ * row(node)[other] > -kNoEdge)) {
        throw bad_weight(node, other, false);
      }
    }
  }

  void check_symmetry() {
    constexpr int32_t kTile = 32;
    const auto middle = sizes_.begin() + sizes_.size() / 2;
    std::nth_element(sizes_.begin(), middle, sizes_.end());
    const double usual = sizes_.empty() ? 0 : *middle;
    for (int32_t top = 0; top < n_; top += kTile) {
      stop_.check();
      for (int32_t left = top; left < n_; left += kTile) {
        for (int32_t a = top; a < std::min(top + kTile, n_); ++a) {
          for (int32_t b = std::max(left, a + 1); b < std::min(left + kTile, n_); ++b) {
            const double x = row(a)[b];
            const double y = row(b)[a];
            const double allowed = kRounding * (std::min(std::abs(x), std::abs(y)) + usual);
            const bool is_close = std::abs(x - y) <= allowed && std::isfinite(allowed);
            if (!is_close && x != y) throw bad_weight(a, b, true);
          }
        }
      }
    }
  }

  const Graphs<T>& graphs_;
  const ptrdiff_t stride_;
  const T sign_;
  Stop& stop_;
  PrimSteps<T> steps_;
  const T* data_ = nullptr;
  size_t graph_ = 0;
  int32_t n_ = 0;
  std::vector<T> sizes_;
};

}  // namespace

template <class T>
void dense_spanning_forests(const Graphs<T>& graphs, const int64_t* lengths, double sign,
                            int32_t* heads, double* totals, int threads, Stop& stop) {
  if (graphs.nodes > kMaxNodes) throw std::length_error("a matrix takes at most 2^24 nodes");
  const auto make = [&] { return Prim<T>(graphs, sign, stop); };
  solve_each_graph(graphs, lengths, one_pass_nanoseconds(graphs.nodes), make, heads, totals,
                   threads, stop);
}

template void dense_spanning_forests(const Graphs<float>&, const int64_t*, double, int32_t*,
                                     double*, int, Stop&);
template void dense_spanning_forests(const Graphs<double>&, const int64_t*, double, int32_t*,
                                     double*, int, Stop&);

}  // namespace sl
