// Reads single rows of states of any type.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "forward_tree/states.h"

namespace sl {

// One for each thread.
class RowReader {
 public:
  explicit RowReader(const States& states)
      : states_(states), widen_(widening_of(states.dtype)), widened_(widen_ ? states.width : 0) {}

  // Calls use(row), with a row of double for float64 states, and otherwise of float.
  template <class Use>
  void visit(size_t layer, size_t token, Use use) {
    const char* row = states_.data + ptrdiff_t(layer) * states_.layer_stride +
                      ptrdiff_t(token) * states_.token_stride;
    if (states_.dtype == Dtype::kFloat64) return use(reinterpret_cast<const double*>(row));
    if (!widen_) return use(reinterpret_cast<const float*>(row));
    widen_(reinterpret_cast<const uint16_t*>(row), states_.width, widened_.data());
    use(static_cast<const float*>(widened_.data()));
  }

 private:
  const States& states_;
  const Widen widen_;
  std::vector<float> widened_;
};

template <class T>
double largest_magnitude(const T* row, size_t width) {
  const simd::Kernels& kernels = simd::kernels();
  return simd::variant_for<T>(kernels.rows32, kernels.rows64).summarise(row, width).largest;
}

// The power of two that brings `largest` just below 1, as far as T allows. It rounds nothing.
template <class T>
T scale_below_one(double largest) {
  constexpr int kFurthest = std::numeric_limits<T>::max_exponent - 2;
  int exponent;
  std::frexp(largest, &exponent);
  return std::ldexp(T{1}, std::clamp(-exponent, -kFurthest, kFurthest));
}

// Copies a row, at a scale at which its squares neither overflow nor underflow.
inline void read_direction(RowReader& reader, size_t layer, size_t token, size_t width,
                           double* out) {
  reader.visit(layer, token, [&](const auto* row) {
    double scale = 1;
    if constexpr (sizeof(*row) == sizeof(double)) {
      scale = scale_below_one<double>(largest_magnitude(row, width));
    }
    for (size_t k = 0; k < width; ++k) out[k] = row[k] * scale;
  });
}

}  // namespace sl
