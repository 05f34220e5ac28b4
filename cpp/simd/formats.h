// The integers that the filter rounds rows to, and their products. Only for target.cpp.
#pragma once

#include "simd/vectors.h"

namespace sl::simd {
namespace {

constexpr size_t kWord = sizeof(int32_t);  // the bytes that one lane multiplies at a time

// A rotated row, from which a format chooses its step.
struct Extent {
  const float* entries;
  size_t width;
  float peak, length;
};

// A format whose rows hold nothing but their integers.
template <class T>
struct Unbroken {
  using Integer = T;
  static constexpr size_t kBlockBytes = kRotationBlock * sizeof(T);
  static constexpr bool kCancelsBias = false;
};

// Each multiply_add sums, per 32-bit lane, the products of the integers packed in that lane.
struct Int16 : Unbroken<int16_t> {
  static constexpr int32_t kQueryBias = 0;
  // Scaling by length, not by peak, is what keeps the dot product within 32 bits.
  static constexpr float kLength = 30000;
  static float step(const Extent& row) { return row.length / kLength; }

  static SL_INLINE Ints multiply_add(Ints sum, Ints queries, Ints key) {
    using Wrapping = Vec<uint32_t>;
#if defined(__AVX512VNNI__)
    // GCC 12 copies the accumulator around the intrinsic, which spills the register tile.
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(queries), "v"(key));
    const Wrapping products = {};
#elif defined(__AVX512F__)
    const auto products = Wrapping(_mm512_madd_epi16(__m512i(queries), __m512i(key)));
#elif defined(__AVX2__)
    const auto products = Wrapping(_mm256_madd_epi16(__m256i(queries), __m256i(key)));
#elif defined(__SSE2__)
    const auto products = Wrapping(_mm_madd_epi16(__m128i(queries), __m128i(key)));
#elif defined(__aarch64__)
    const auto q = int16x8_t(queries), k = int16x8_t(key);
    const auto products =
        Wrapping(vpaddq_s32(vmull_s16(vget_low_s16(q), vget_low_s16(k)), vmull_high_s16(q, k)));
#else
    const auto low = [](Ints v) { return Ints(Wrapping(v) << 16) >> 16; };
    const auto products = Wrapping(low(queries) * low(key) + (queries >> 16) * (key >> 16));
#endif
    return Ints(Wrapping(sum) + products);
  }
};

#if defined(__AVX512VNNI__) || defined(__ARM_FEATURE_DOTPROD)
#define SL_HAS_INT8 1
struct Int8 : Unbroken<int8_t> {
  static float step(const Extent& row) { return row.peak / INT8_MAX; }

#if defined(__AVX512VNNI__)
  static constexpr int32_t kQueryBias = 128;  // vpdpbusd takes one operand unsigned
  static SL_INLINE Ints multiply_add(Ints sum, Ints queries, Ints key) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(queries), "v"(key));
    return sum;
  }
#else
  static constexpr int32_t kQueryBias = 0;
  static SL_INLINE Ints multiply_add(Ints sum, Ints queries, Ints key) {
    return Ints(vdotq_s32(int32x4_t(sum), int8x16_t(queries), int8x16_t(key)));
  }
#endif
};

#elif defined(__AVX2__)
#define SL_HAS_INT8 1
// Without VNNI, bytes multiply into 16-bit sums, two to a lane, and widening those costs as much as
// the products. So a whole block is summed in 16 bits. By Cauchy-Schwarz each sum fits, because the
// half of a block that feeds it has a length of at most 181. The queries' bias may make it wrap
// around on the way, and the block's last word holds what cancels the bias.
struct Int8 {
  using Integer = int8_t;
  using Halves = Vec<uint16_t>;
  static constexpr size_t kBlockBytes = kRotationBlock + kWord;
  static constexpr bool kCancelsBias = true;
  // vpmaddubsw saturates past 32,767, and 2 * (90 + 90) * 90 is less.
  static constexpr int32_t kQueryBias = 90;
  static constexpr float kHalfLength = 178;  // rounding 32 entries adds at most 2.83

  static float step(const Extent& row) {
    Floats longest = {};
    for (size_t block = 0; block < row.width; block += kRotationBlock) {
      Floats squares = {};
      for (size_t k = block; k < block + kRotationBlock; k += kFloats) {
        squares += load<Floats>(row.entries + k) * load<Floats>(row.entries + k);
      }
      squares += exchange<1>(squares);
      squares += exchange<4>(squares);
      if constexpr (kFloats > 8) squares += exchange<8 % kFloats>(squares);
      longest = larger(longest, squares);
    }
    return larger(row.peak / kQueryBias, __builtin_sqrtf(lane_max(longest)) / kHalfLength);
  }

  static SL_INLINE void finish_block(Integer* block) {
    Halves sums = {};
    for (size_t k = 0; k < kRotationBlock; k += kBytes) {
      sums -= multiply(Ints(Vec<uint8_t>{} + kQueryBias), load<Ints>(block + k));
    }
    store(block + kRotationBlock,
          reduce(Ints(sums), [](Ints a, Ints b) { return Ints(Halves(a) + Halves(b)); }));
  }

#if defined(__AVX512F__)
  static SL_INLINE Halves multiply(Ints queries, Ints key) {
    return Halves(_mm512_maddubs_epi16(__m512i(queries), __m512i(key)));
  }
#else
  static SL_INLINE Halves multiply(Ints queries, Ints key) {
    return Halves(_mm256_maddubs_epi16(__m256i(queries), __m256i(key)));
  }
#endif
  static SL_INLINE Ints multiply_add(Ints sum, Ints queries, Ints key) {
    return Ints(Halves(sum) + multiply(queries, key));
  }
};
#endif

}  // namespace
}  // namespace sl::simd
