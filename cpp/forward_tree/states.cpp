#include "forward_tree/states.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace sl {
namespace {

void widen_bfloat16(const uint16_t* from, size_t count, float* to) {
  for (size_t k = 0; k < count; ++k) {
    const uint32_t bits = uint32_t(from[k]) << 16;
    std::memcpy(to + k, &bits, 4);
  }
}

// Branch-free, so that it vectorises, and without float32 subnormals, which a caller may flush.
void widen_float16(const uint16_t* from, size_t count, float* to) {
  for (size_t k = 0; k < count; ++k) {
    const int32_t magnitude = from[k] & 0x7FFF;
    const float subnormal = float(magnitude) * 0x1p-24f;
    int32_t small;
    std::memcpy(&small, &subnormal, 4);
    const int32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224 << 23 : 112 << 23);
    const int32_t is_small = -int32_t(magnitude < 0x0400);
    const uint32_t bits = (small & is_small) | (normal & ~is_small) | uint32_t(from[k] >> 15) << 31;
    std::memcpy(to + k, &bits, 4);
  }
}

}  // namespace

template <class T>
Layer<T>::Layer(const simd::Kernels& kernels)
    : ops(simd::variant_for<T>(kernels.rows32, kernels.rows64)) {}

template <class T>
void Layer<T>::read(const States& states, size_t layer, size_t tokens, int threads, Stop& stop) {
  const char* source = states.data + ptrdiff_t(layer) * states.layer_stride;
  const auto widen = states.dtype == Dtype::kFloat16    ? widen_float16
                     : states.dtype == Dtype::kBFloat16 ? widen_bfloat16
                                                        : nullptr;
  width_ = states.width;
  data_ = widen ? reinterpret_cast<char*>(widened_.reserve(tokens * width_)) : source;
  stride_ = widen ? ptrdiff_t(width_ * sizeof(float)) : states.token_stride;
  summaries_.resize(tokens);
  for_row_runs(tokens, width_, threads, stop, [&](size_t begin, size_t end) {
    for (size_t token = begin; token < end; ++token) {
      if (widen) {
        widen(reinterpret_cast<const uint16_t*>(source + ptrdiff_t(token) * states.token_stride),
              width_, widened_.data() + token * width_);
      }
      summaries_[token] = ops.summarise(row(token), width_);
      if (!std::isfinite(summaries_[token].largest)) throw NonFiniteState{layer, token};
    }
  });
  largest_ = 0;
  for (const auto& summary : summaries_) largest_ = std::max(largest_, summary.largest);
  // A power of two changes no comparison, and this one leaves squares the most room on both sides.
  exact_scale_ = sizeof(T) == 8 ? scale_to(480) : 1;
}

template <class T>
T Layer<T>::scale_to(int exponent) const {
  int present;
  std::frexp(largest_, &present);
  return std::ldexp(T{1}, std::min(exponent - present, std::numeric_limits<T>::max_exponent - 2));
}

template <class T>
double Layer<T>::distance_from(double squared) const {
  return std::sqrt(squared) / exact_scale_;
}

template class Layer<float>;
template class Layer<double>;

}  // namespace sl
