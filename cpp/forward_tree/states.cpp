#include "forward_tree/states.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "forward_tree/row_reader.h"

namespace sl {
namespace {

void widen_bfloat16(const uint16_t* from, size_t count, float* to) {
  for (size_t k = 0; k < count; ++k) {
    const uint32_t bits = uint32_t(from[k]) << 16;
    std::memcpy(to + k, &bits, sizeof(float));
  }
}

// Branch-free, so that it vectorises, and without float32 subnormals, which a caller may flush.
void widen_float16(const uint16_t* from, size_t count, float* to) {
  constexpr int32_t kLeastNormal = 0x0400;
  constexpr int32_t kInfinity = 0x7C00;
  constexpr float kLeastSubnormal = 0x1p-24f;
  constexpr int kExtraMantissaBits = 23 - 10;
  // What takes a float16 exponent to float32's: the difference of the biases, or of the maxima.
  constexpr int32_t kRebias = (127 - 15) << 23;
  constexpr int32_t kRebiasNonFinite = (255 - 31) << 23;
  for (size_t k = 0; k < count; ++k) {
    const uint32_t sign = uint32_t(from[k] >> 15) << 31;
    const int32_t magnitude = from[k] & 0x7FFF;
    const float subnormal = float(magnitude) * kLeastSubnormal;
    int32_t if_subnormal;
    std::memcpy(&if_subnormal, &subnormal, sizeof(float));
    const int32_t rebias = magnitude >= kInfinity ? kRebiasNonFinite : kRebias;
    const int32_t if_normal = (magnitude << kExtraMantissaBits) + rebias;
    const int32_t subnormal_mask = magnitude < kLeastNormal ? ~0 : 0;
    const uint32_t bits = sign | (if_subnormal & subnormal_mask) | (if_normal & ~subnormal_mask);
    std::memcpy(to + k, &bits, sizeof(float));
  }
}

// float64 rows are scaled to below 2^480, which leaves their squares the most room on both sides.
constexpr int kExactExponent = 480;

}  // namespace

Widen widening_of(Dtype dtype) {
  if (dtype == Dtype::kFloat16) return widen_float16;
  if (dtype == Dtype::kBFloat16) return widen_bfloat16;
  return nullptr;
}

template <class T>
Layer<T>::Layer(const simd::Kernels& kernels)
    : ops(simd::variant_for<T>(kernels.rows32, kernels.rows64)) {}

template <class T>
void Layer<T>::read(const States& states, size_t layer, size_t tokens, int threads, Stop& stop) {
  const char* source = states.data + ptrdiff_t(layer) * states.layer_stride;
  const Widen widen = widening_of(states.dtype);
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
  // A power of two changes no comparison.
  exact_scale_ = std::is_same_v<T, double> ? scale_to(kExactExponent) : 1;
}

template <>
void Layer<double>::read_directions(const States& states, size_t layer, size_t tokens, int threads,
                                    Stop& stop) {
  const size_t width = states.width;
  double* rows = directions_.reserve(tokens * width);
  const std::vector<double> zeros(width);
  for_row_runs(tokens, width, threads, stop, [&](size_t begin, size_t end) {
    RowReader reader(states);
    for (size_t token = begin; token < end; ++token) {
      double* row = rows + token * width;
      read_direction(reader, layer, token, width, row);
      const double length = std::sqrt(ops.squared_distance(row, zeros.data(), width, 1));
      if (!std::isfinite(length)) throw NonFiniteState{layer, token};
      if (length == 0) {
        const std::string item = states.layers > 1 ? " of item " + std::to_string(layer) : "";
        throw std::invalid_argument("point " + std::to_string(token) + item +
                                    " is a zero vector, which has no cosine distance");
      }
      for (size_t k = 0; k < width; ++k) row[k] /= length;
    }
  });
  const auto stride = ptrdiff_t(width * sizeof(double));
  read({reinterpret_cast<char*>(rows), Dtype::kFloat64, 1, tokens, width, 0, stride}, 0, tokens,
       threads, stop);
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
