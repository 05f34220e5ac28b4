#include "forward_tree/pairwise.h"

namespace sl {
namespace {

constexpr size_t kColumnsPerPoll = 64;
constexpr double kNanosecondsPerProduct = 0.1;

template <class T>
void fill(const States& states, double* out, int threads, Stop& stop) {
  constexpr size_t kRows = 8;  // stay in cache while the other rows stream past
  const size_t n = states.tokens;
  const size_t blocks = runs_of(n, kRows);
  Layer<T> layer(simd::kernels());
  layer.read(states, 0, n, threads, stop);
  threads = useful_threads(threads, kNanosecondsPerProduct * n * n * states.width);
  parallel_for(blocks, threads, stop, [&](size_t task, int) {
    const size_t first = (blocks - 1 - task) * kRows;  // the longest rows first
    const size_t end = std::min(n, first + kRows);
    for (size_t j = 0; j < end; ++j) {
      stop.check_every(kColumnsPerPoll, j);
      for (size_t i = std::max(first, j); i < end; ++i) {
        const double squared = layer.squared_distance(i, j);
        out[i * n + j] = squared;
        out[j * n + i] = squared;
      }
    }
  });
}

}  // namespace

void pairwise_squared_distances(const States& states, double* out, int threads, Stop& stop) {
  const auto fill_matrix = states.dtype == Dtype::kFloat64 ? fill<double> : fill<float>;
  fill_matrix(states, out, threads, stop);
}

}  // namespace sl
