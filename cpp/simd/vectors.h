// Vector types at the width of the instruction set being compiled. Only for target.cpp.
#pragma once

#include <utility>

#include "simd/kernels.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define SL_INLINE inline __attribute__((always_inline))

namespace sl::simd {
namespace {

#if defined(__AVX512F__)
constexpr size_t kBytes = 64;
#elif defined(__AVX2__)
constexpr size_t kBytes = 32;
#else
constexpr size_t kBytes = 16;
#endif

template <class T, size_t N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, size_t N = kBytes / sizeof(T)>
using Vec = typename VectorOf<T, N>::type;

using Floats = Vec<float>;
using Doubles = Vec<double>;
using Ints = Vec<int32_t>;
constexpr size_t kFloats = kBytes / sizeof(float);
constexpr size_t kDoubles = kBytes / sizeof(double);

template <class V>
SL_INLINE V load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
SL_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof(V));
}

template <class V>
SL_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
SL_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

template <size_t kMask, class V, size_t... kLane>
SL_INLINE V exchange_lanes(V v, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(v, v, (kLane ^ kMask)...);
}

// Lane i of the result is lane i ^ kMask of v.
template <size_t kMask, class V>
SL_INLINE V exchange(V v) {
  return exchange_lanes<kMask>(v, std::make_index_sequence<sizeof(V) / sizeof(v[0])>{});
}

// Combines neighbouring lanes, then neighbouring pairs, and so on.
template <size_t kMask = 1, class V, class Combine>
SL_INLINE auto reduce(V v, Combine combine) {
  if constexpr (kMask * sizeof(v[0]) < sizeof(V)) {
    return reduce<2 * kMask>(combine(v, exchange<kMask>(v)), combine);
  } else {
    return v[0];
  }
}

template <class V>
SL_INLINE auto lane_sum(V v) {
  return reduce(v, [](V a, V b) { return a + b; });
}

template <class V>
SL_INLINE auto lane_max(V v) {
  return reduce(v, [](V a, V b) { return larger(a, b); });
}

SL_INLINE Doubles load_doubles(const double* from) { return load<Doubles>(from); }

// GCC splits the generic conversion in halves, hence the intrinsics.
SL_INLINE Doubles load_doubles(const float* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xFF, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return __builtin_convertvector(load<Vec<float, kDoubles> >(from), Doubles);
#endif
}

// Bit i is set if a[i] <= b[i].
SL_INLINE uint32_t at_most(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(Floats(a <= b));
#elif defined(__SSE2__)
  return _mm_movemask_ps(Floats(a <= b));
#else
  return lane_sum((a <= b) & Ints{1, 2, 4, 8});
#endif
}

SL_INLINE bool any_at_most(Doubles a, Doubles b) {
#if defined(__AVX512F__)
  return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_pd(Doubles(a <= b)) != 0;
#elif defined(__SSE2__)
  return _mm_movemask_pd(Doubles(a <= b)) != 0;
#else
  return lane_sum(a <= b) != 0;
#endif
}

}  // namespace
}  // namespace sl::simd
