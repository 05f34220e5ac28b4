// What the vector metrics share: padded rows, and adding up in a fixed order.
#pragma once

#include <algorithm>
#include <vector>

#include "forward_tree/row_reader.h"

namespace sl {

// Roughly, for one term of a dot product in float32.
constexpr double kNanosecondsPerFloatProduct = 0.02;

// The sum of term(k) for k below `count`, a multiple of simd::kDotStep. It keeps several partial
// sums, so that the loop vectorises.
template <class Term>
double sum_of(size_t count, Term term) {
  constexpr size_t kPartialSums = 8;
  double partial[kPartialSums] = {};
  for (size_t k = 0; k < count; k += kPartialSums) {
    for (size_t part = 0; part < kPartialSums; ++part) partial[part] += term(k + part);
  }
  double total = 0;
  for (double part : partial) total += part;
  return total;
}

// Zeroed rows that are padded as simd::AddDots needs them.
template <class T>
class PaddedRows {
 public:
  // The extra step keeps rows whose width is a power of two out of each other's cache sets.
  PaddedRows(size_t count, size_t width)
      : count_(round_up(count, simd::kDotRows)),
        width_(round_up(width, simd::kDotStep)),
        pitch_(width_ + simd::kDotStep) {
    std::fill_n(rows_.reserve(count_ * pitch_), count_ * pitch_, T{0});
  }

  T* operator[](size_t row) const { return rows_.data() + row * pitch_; }
  size_t count() const { return count_; }
  size_t width() const { return width_; }
  simd::DotRows<T> from_column(size_t first) const {
    return {rows_.data() + first, count_, pitch_};
  }

 private:
  size_t count_, width_, pitch_;
  Buffer<T> rows_;
};

template <class T>
simd::AddDots<T> add_dots() {
  if constexpr (std::is_same_v<T, float>) {
    return simd::kernels().add_dots32;
  } else {
    return simd::kernels().add_dots64;
  }
}

// Calls add(task, worker, sums) for each task, and returns the `size` sums. Which tasks share their
// partial sums does not depend on the threads, so neither does the rounding.
template <class Add>
std::vector<double> sum_tasks(size_t tasks, size_t size, int threads, Stop& stop, Add add) {
  constexpr size_t kMostGroups = 256;
  constexpr size_t kMostPartialSums = size_t{1} << 22;
  const size_t groups = std::min({tasks, kMostGroups, 1 + kMostPartialSums / size});
  std::vector<double> sums(groups * size);
  parallel_for(groups, threads, stop, [&](size_t group, int worker) {
    for (size_t task = group; task < tasks; task += groups) {
      stop.check();
      add(task, worker, sums.data() + group * size);
    }
  });
  for (size_t at = size; at < sums.size(); ++at) sums[at % size] += sums[at];
  sums.resize(size);
  return sums;
}

}  // namespace sl
