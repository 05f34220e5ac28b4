#include "forward_tree/pairwise.h"

namespace sl {
namespace {

template <class T>
void fill(const States& states, double* out, int threads, Stop& stop) {
  constexpr size_t kRows = 8;  // stay in cache while the other rows stream past
  const size_t n = states.tokens, blocks = (n + kRows - 1) / kRows;
  Layer<T> layer(simd::kernels());
  layer.read(states, 0, n, threads, stop);
  threads = useful_threads(threads, 0.1 * n * n * states.width);
  parallel_for(blocks, threads, stop, [&](size_t task, int) {
    const size_t first = (blocks - 1 - task) * kRows, end = std::min(n, first + kRows);
    for (size_t j = 0; j < end; ++j) {
      if (j % 64 == 63) stop.check();
      for (size_t i = std::max(first, j); i < end; ++i) {
        out[i * n + j] = out[j * n + i] = layer.squared_distance(i, j);
      }
    }
  });
}

}  // namespace

void pairwise_squared_distances(const States& states, double* out, int threads, Stop& stop) {
  (states.dtype == Dtype::kFloat64 ? fill<double> : fill<float>)(states, out, threads, stop);
}

}  // namespace sl
