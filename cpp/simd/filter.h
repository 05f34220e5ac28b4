// Integer dot products that bound distances from both sides. Only for target.cpp.
//
// Preconditions: rotated entries are below 2^40 in magnitude, and for int8 a row has at most 2^17
// of them, so that no float32 here overflows and every dot product fits 32 bits.
#pragma once

#include "simd/formats.h"

namespace sl::simd {
namespace {

// Adding and subtracting this rounds a float32 below 2^22 to the nearest integer.
constexpr float kRounder = 0x1.8p23f;
// A floor for steps and errors, which keeps their products away from underflow.
constexpr float kTiny = 0x1p-40f;

// Bounds on float32's rounding, each relative to the value that it multiplies.
constexpr float kErrorPerTerm = 0x1p-23f;  // of a sum
constexpr float kRootSlack = 1.001f;       // for the square root of that sum, and a product or two
// Centring, rotating and scaling each move a row by at most 2^-24 of its length per operation.
constexpr float kRotationError = 0x1p-19f;

// The register tile: kTileVectors * kTileKeys accumulators, plus operands, fill the registers.
#if defined(__AVX512F__)
constexpr size_t kTileVectors = 4, kTileKeys = 6;
#elif defined(__aarch64__)
constexpr size_t kTileVectors = 4, kTileKeys = 5;
#else
constexpr size_t kTileVectors = 2, kTileKeys = 5;
#endif
constexpr size_t kTileLanes = kTileVectors * kFloats;

template <class Format>
constexpr size_t row_bytes(size_t width) {
  return width / kRotationBlock * Format::kBlockBytes;
}

template <class Format>
Quantised quantise(float* rotated, size_t width, void* out) {
  Floats peaks = {};
  Floats squares = {};
  for (size_t k = 0; k < width; k += kFloats) {
    const Floats v = load<Floats>(rotated + k);
    peaks = larger(peaks, larger(v, -v));
    squares += v * v;
  }
  const float summing_slack = kRootSlack + float(width) * kErrorPerTerm;
  const float length = __builtin_sqrtf(lane_sum(squares) * summing_slack);
  const float step = larger(Format::step({rotated, width, lane_max(peaks), length}), kTiny);

  Floats residuals = {};
  for (size_t k = 0; k < width; k += kFloats) {
    const Floats exact = load<Floats>(rotated + k) * (1 / step);
    const Floats rounded = (exact + kRounder) - kRounder;
    residuals += (exact - rounded) * (exact - rounded);
    store(rotated + k, rounded);
  }
  auto* __restrict integers = static_cast<typename Format::Integer*>(out);
  int32_t sum = 0;
  int32_t norm = 0;
  const size_t run = Format::kCancelsBias ? kRotationBlock : width;
  for (size_t block = 0; block < width; block += run) {
    for (size_t k = 0; k < run; ++k) {
      const auto value = int32_t(rotated[block + k]);
      integers[k] = typename Format::Integer(value);
      sum += value;
      norm += value * value;
    }
    if constexpr (Format::kCancelsBias) Format::finish_block(integers);
    integers += row_bytes<Format>(run) / sizeof(*integers);
  }
  const float error =
      step * __builtin_sqrtf(lane_sum(residuals)) * summing_slack + length * kRotationError + kTiny;
  return {step, float(double(step) * step * norm * (1 - kNormMargin)), error, sum};
}

template <class Format>
void pack(const void* rows, const int32_t* chosen, size_t width, void* packed) {
  using Bytes = Vec<uint8_t, kWord>;
  const size_t words = row_bytes<Format>(width) / kWord;
  for (size_t lane = 0; lane < kPanel; ++lane) {
    const size_t row = size_t(chosen[lane]);
    const size_t tile = lane / kTileLanes;
    const char* from = static_cast<const char*>(rows) + kWord * words * row;
    char* to = static_cast<char*>(packed) + kWord * (tile * kTileLanes * words + lane % kTileLanes);
    for (size_t k = 0; k < words; ++k) {
      store(to + kWord * k * kTileLanes, load<Bytes>(from + kWord * k) + Format::kQueryBias);
    }
  }
}

using Tile = Ints[kTileKeys][kTileVectors];

template <class Visit>
SL_INLINE void for_each_sum(Visit visit) {
#pragma GCC unroll 6
  for (size_t r = 0; r < kTileKeys; ++r) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kTileVectors; ++v) visit(r, v);
  }
}

// Adds the products of the rows' bytes from `begin` to `end`.
template <class Format>
SL_INLINE void add_products(const char* queries, const char* const* keys, size_t begin, size_t end,
                            Tile& sums) {
  for (size_t k = begin; k < end; k += kWord) {
    for_each_sum([&](size_t r, size_t v) __attribute__((always_inline)) {
      const Ints query = load<Ints>(queries + k * kTileLanes + v * kBytes);
      sums[r][v] = Format::multiply_add(sums[r][v], query, Ints{} + load<int32_t>(keys[r] + k));
    });
  }
}

// Not inlined, so that the accumulators get every register.
template <class Format>
__attribute__((noinline)) void dot_tile(const char* queries, const char* const* keys, size_t bytes,
                                        Tile& out) {
  Tile sums = {};
  if constexpr (Format::kCancelsBias) {
    for_each_sum([&](size_t r, size_t v) { out[r][v] = Ints{}; });
    const auto ones = Ints(Vec<int16_t>{} + 1);
    for (size_t begin = 0; begin < bytes; begin += Format::kBlockBytes) {
      const size_t end = begin + kRotationBlock;
      for_each_sum([&](size_t r, size_t v) { sums[r][v] = Ints{} + load<int32_t>(keys[r] + end); });
      add_products<Format>(queries, keys, begin, end, sums);
      for_each_sum([&](size_t r, size_t v) {
        out[r][v] = Int16::multiply_add(out[r][v], sums[r][v], ones);
      });
    }
  } else {
    add_products<Format>(queries, keys, 0, bytes, sums);
    for_each_sum([&](size_t r, size_t v) { out[r][v] = sums[r][v]; });
  }
}

// Tests one key against the tile's queries, from lane `base`. By the triangle inequality a true
// distance lies within the two rows' errors of the distance between their approximations.
template <class Format, bool kTightens>
SL_INLINE Hit* test_key(Panel& panel, size_t base, size_t key, Quantised info, const Ints* dots,
                        uint64_t later, Hit* hits) {
  alignas(64) float squared[kTileLanes];
  constexpr uint32_t kBias = Format::kCancelsBias ? 0 : Format::kQueryBias;
  uint64_t close = 0;
  for (size_t v = 0; v < kTileVectors; ++v) {
    const size_t at = base + v * kFloats;
    const auto dot = Ints(Vec<uint32_t>(dots[v]) - kBias * info.sum);
    const Floats low =
        load<Floats>(panel.norm + at) + info.norm -
        load<Floats>(panel.step + at) * (2 * info.step) * __builtin_convertvector(dot, Floats);
    const Floats reach =
        load<Floats>(panel.bound + at) + load<Floats>(panel.error + at) + info.error;
    store(squared + v * kFloats, low);
    close |= uint64_t(at_most(low, reach * reach)) << (v * kFloats);
  }
  close &= later >> base;
  for (; close != 0; close &= close - 1) {  // over the set bits
    const size_t offset = __builtin_ctzll(close);
    const size_t lane = base + offset;
    const float low = larger(squared[offset], 0.f);
    const float high = low + (panel.norm[lane] + info.norm) * kBoundWidth;
    const float error = panel.error[lane] + info.error;
    if constexpr (kTightens) {
      panel.bound[lane] = smaller(panel.bound[lane], (__builtin_sqrtf(high) + error) * kSlack);
    }
    *hits++ = {uint32_t(key), uint32_t(lane), __builtin_sqrtf(low) - error};
  }
  return hits;
}

// Raises the bounds of the tile's queries that come after `key`.
SL_INLINE void raise_bounds(Panel& panel, size_t base, size_t key, float gap) {
  for (size_t at = base; at < base + kTileLanes; at += kFloats) {
    const Floats bound = load<Floats>(panel.bound + at);
    const auto is_later = load<Ints>(panel.rows + at) > int32_t(key);
    store(panel.bound + at, is_later ? larger(bound, Floats{} + gap) : bound);
  }
}

// The lanes whose queries come after `key`.
SL_INLINE uint64_t lanes_after(const Panel& panel, size_t key) {
  if (int32_t(key) < panel.rows[0]) return ~uint64_t{0};
  Ints earlier = {};
  for (size_t at = 0; at < kPanel; at += kFloats)
    earlier -= load<Ints>(panel.rows + at) <= int32_t(key);
  return ~uint64_t{1} << (lane_sum(earlier) - 1);
}

template <class Format>
size_t scan(Panel& panel, const void* rows, const Quantised* info, size_t width, Keys range,
            Hit* hits) {
  auto [begin, end, wanted, gaps] = range;
  const bool wants_later_keys = wanted == Wanted::kWithinBound;
  const size_t bytes = row_bytes<Format>(width);
  const uint64_t present = ~uint64_t{0} >> (kPanel - panel.count);
  Hit* next = hits;
  while (end > begin) {
    const size_t count = smaller(kTileKeys, end - begin);
    const char* keys[kTileKeys];
    for (size_t r = 0; r < kTileKeys; ++r) {
      keys[r] = static_cast<const char*>(rows) + (end - 1 - smaller(r, count - 1)) * bytes;
    }
    for (size_t base = 0; base < panel.count; base += kTileLanes) {
      const bool is_above_diagonal = int32_t(end - count) >= panel.rows[base + kTileLanes - 1];
      if (is_above_diagonal && !wants_later_keys) continue;
      Tile dots;
      dot_tile<Format>(static_cast<const char*>(panel.packed) + base * bytes, keys, bytes, dots);
      for (size_t r = 0; r < count; ++r) {
        const size_t key = end - 1 - r;
        const uint64_t later = wants_later_keys ? present : present & lanes_after(panel, key);
        if (wanted == Wanted::kNearestEarlier) {
          next = test_key<Format, true>(panel, base, key, info[key], dots[r], later, next);
        } else {
          if (wanted == Wanted::kWithinGaps) raise_bounds(panel, base, key, gaps[key]);
          next = test_key<Format, false>(panel, base, key, info[key], dots[r], later, next);
        }
      }
    }
    end -= count;
  }
  return size_t(next - hits);
}

template <class Format>
constexpr Filter kFilter = {Format::kBlockBytes, quantise<Format>, pack<Format>, scan<Format>};

#ifdef SL_HAS_INT8
constexpr Filter kInt8Filter = kFilter<Int8>;
#else
constexpr Filter kInt8Filter = {};
#endif

}  // namespace
}  // namespace sl::simd
