// Passes over single rows of states. Only for target.cpp.
#pragma once

#include <type_traits>

#include "simd/vectors.h"

namespace sl::simd {
namespace {

template <class T>
RowSummary summarise(const T* row, size_t d) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  // As integers, magnitudes keep their order and NaN sorts above infinity.
  Bits largest = 0;
  constexpr uint32_t kSaltStep = 0x9E3779B9u;  // makes the hash depend on an entry's place
  constexpr uint32_t kMixer = 0x85EBCA6Bu;
  uint32_t hash = 0;
  uint32_t salt = 0;
  for (size_t k = 0; k < d; ++k) {
    const T value = row[k] + T{0};  // turns -0.0 into 0.0
    const Bits bits = load<Bits>(&value);
    const Bits magnitude = Bits(bits << 1) >> 1;
    largest = larger(largest, magnitude);
    uint32_t mixed = uint32_t(bits ^ (bits >> (4 * sizeof(T)))) + salt;
    mixed *= kMixer;
    hash += mixed ^ (mixed >> 15);
    salt += kSaltStep;
  }
  return {load<T>(&largest), hash};
}

template <size_t kStride = 1>
SL_INLINE Floats hadamard_within(Floats v) {
  if constexpr (kStride < kFloats) {
    Floats sign;
    for (size_t lane = 0; lane < kFloats; ++lane) sign[lane] = lane & kStride ? -1.f : 1.f;
    return hadamard_within<2 * kStride>(exchange<kStride>(v) + sign * v);
  } else {
    return v;
  }
}

// A rotation keeps distances, and spreads the few huge channels of real states over a whole
// block. Without it those channels would set the quantisation step of all the others.
template <class T>
void rotate(const T* __restrict row, const T* __restrict centre, T scale, size_t d,
            float* __restrict out) {
  size_t width = 0;
  for (; width < d; ++width) out[width] = float(row[width] * scale - centre[width]);
  for (; width % kRotationBlock != 0; ++width) out[width] = 0;

  constexpr size_t kParts = kRotationBlock / kFloats;
  for (float* block = out; block < out + width; block += kRotationBlock) {
    Floats part[kParts];
    for (size_t p = 0; p < kParts; ++p) {
      part[p] = hadamard_within(load<Floats>(block + p * kFloats));
    }
#pragma GCC unroll 4
    for (size_t stride = 1; stride < kParts; stride *= 2) {
#pragma GCC unroll 16
      for (size_t p = 0; p < kParts; ++p) {
        if (p & stride) continue;
        const Floats a = part[p];
        const Floats b = part[p | stride];
        part[p] = a + b;
        part[p | stride] = a - b;
      }
    }
    for (size_t p = 0; p < kParts; ++p) store(block + p * kFloats, part[p]);
  }
}

template <class T, class V>
SL_INLINE V squared_difference(V a, V b, double scale) {
  const V difference = std::is_same_v<T, double> ? a * scale - b * scale : a - b;
  return difference * difference;
}

// NumPy's pairwise sum halves its range down to a block, whose terms go to interleaved sums.
constexpr size_t kPairwiseBlock = 128;
constexpr size_t kInterleavedSums = 8;

// The depth of the recursion is log2(d / kPairwiseBlock).
template <class T>
double squared_distance(const T* a, const T* b, size_t d, double scale) {
  if (d > kPairwiseBlock) {
    const size_t half = d / 2 / kInterleavedSums * kInterleavedSums;
    return squared_distance(a, b, half, scale) +
           squared_distance(a + half, b + half, d - half, scale);
  }
  constexpr size_t kParts = kInterleavedSums / kDoubles;
  Doubles sums[kParts] = {};
  size_t k = 0;
  for (; k + kInterleavedSums <= d; k += kInterleavedSums) {
    for (size_t p = 0; p < kParts; ++p) {
      const size_t at = k + p * kDoubles;
      sums[p] += squared_difference<T>(load_doubles(a + at), load_doubles(b + at), scale);
    }
  }
  Vec<double, 4> parts = {};
  for (size_t p = 0; p < kParts; ++p) parts[p] = lane_sum(sums[p]);
  double total = kParts == 1 ? parts[0] : (parts[0] + parts[1]) + (parts[2] + parts[3]);
  for (; k < d; ++k) total += squared_difference<T>(double(a[k]), double(b[k]), scale);
  return total;
}

template <class T>
constexpr RowOps<T> kRowOps = {summarise<T>, rotate<T>, squared_distance<T>};

}  // namespace
}  // namespace sl::simd
