// Dot products between two sets of rows; see AddDots. Only for target.cpp.
#pragma once

#include "simd/vectors.h"

namespace sl::simd {
namespace {

// A tile's sums and its rows of `a` fill the registers, of which there are 32 or 16.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr size_t kTileRows = 6;
#else
constexpr size_t kTileRows = 3;
#endif
constexpr size_t kTileColumns = 4;
// A tile's rows of `a` stay in the L1 cache, and a band of rows of `b` in the L2 cache.
constexpr size_t kDotChunkBytes = 3072;
constexpr size_t kDotBandRows = 5 * kDotRows;

// The build forbids fusing these, for the sake of the sums that decide trees.
template <class V>
SL_INLINE V multiply_add(V a, V b, V sum) {
#if defined(__AVX512F__)
  if constexpr (sizeof(a[0]) == sizeof(float)) {
    return _mm512_fmadd_ps(a, b, sum);
  } else {
    return _mm512_fmadd_pd(a, b, sum);
  }
#elif defined(__FMA__)
  if constexpr (sizeof(a[0]) == sizeof(float)) {
    return _mm256_fmadd_ps(a, b, sum);
  } else {
    return _mm256_fmadd_pd(a, b, sum);
  }
#elif defined(__aarch64__)
  if constexpr (sizeof(a[0]) == sizeof(float)) {
    return V(vfmaq_f32(float32x4_t(sum), float32x4_t(a), float32x4_t(b)));
  } else {
    return V(vfmaq_f64(float64x2_t(sum), float64x2_t(a), float64x2_t(b)));
  }
#else
  return sum + a * b;
#endif
}

// Adds each lane to its partner at kMask: those of `a` where that bit is clear, and else of `b`.
template <size_t kMask, class V, size_t... kLane>
SL_INLINE V fold(V a, V b, std::index_sequence<kLane...>) {
  constexpr size_t kCount = sizeof...(kLane);
  return __builtin_shufflevector(a, b, (kLane & kMask ? kCount + kLane : kLane)...) +
         __builtin_shufflevector(a, b, ((kLane & kMask ? kCount + kLane : kLane) ^ kMask)...);
}

// Adds the sum of each vector's lanes to an entry of `out`.
template <class T>
SL_INLINE void add_lane_sums(const Vec<T> (&sums)[kTileColumns], T* out) {
  constexpr size_t kCount = kBytes / sizeof(T);
  constexpr auto kLanes = std::make_index_sequence<kCount>{};
  const Vec<T> first = fold<1>(sums[0], sums[1], kLanes);
  const Vec<T> second = fold<1>(sums[2], sums[3], kLanes);
  if constexpr (kCount == 2) {
    store(out, load<Vec<T>>(out) + first);
    store(out + 2, load<Vec<T>>(out + 2) + second);
  } else {
    Vec<T> all = fold<2>(first, second, kLanes);
    if constexpr (kCount > 4) all += exchange<4>(all);
    if constexpr (kCount > 8) all += exchange<8>(all);
    store(out, load<Vec<T, kTileColumns>>(out) + __builtin_shufflevector(all, all, 0, 1, 2, 3));
  }
}

template <class T>
SL_INLINE void add_tile(const T* a, size_t a_pitch, const T* b, size_t b_pitch, size_t width,
                        T* out, size_t pitch) {
  Vec<T> sums[kTileRows][kTileColumns] = {};
  size_t k = 0;
  do {
    Vec<T> left[kTileRows];
#pragma GCC unroll 6
    for (size_t i = 0; i < kTileRows; ++i) left[i] = load<Vec<T>>(a + i * a_pitch + k);
#pragma GCC unroll 4
    for (size_t j = 0; j < kTileColumns; ++j) {
      const auto right = load<Vec<T>>(b + j * b_pitch + k);
#pragma GCC unroll 6
      for (size_t i = 0; i < kTileRows; ++i) sums[i][j] = multiply_add(left[i], right, sums[i][j]);
    }
    k += kBytes / sizeof(T);
  } while (k < width);
#pragma GCC unroll 6
  for (size_t i = 0; i < kTileRows; ++i) add_lane_sums(sums[i], out + i * pitch);
}

template <class T>
void add_dots(DotRows<T> a, DotRows<T> b, size_t width, T* out, size_t pitch) {
  constexpr size_t kChunk = kDotChunkBytes / sizeof(T);
  for (size_t k = 0; k < width; k += kChunk) {
    for (size_t band = 0; band < b.count; band += kDotBandRows) {
      for (size_t i = 0; i < a.count; i += kTileRows) {
        const size_t wanted = a.data == b.data ? i + kTileRows : b.count;
        for (size_t j = band; j < smaller(band + kDotBandRows, wanted); j += kTileColumns) {
          add_tile(a.data + i * a.pitch + k, a.pitch, b.data + j * b.pitch + k, b.pitch,
                   smaller(kChunk, width - k), out + i * pitch + j, pitch);
        }
      }
    }
  }
}

}  // namespace
}  // namespace sl::simd
