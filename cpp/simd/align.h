// The inner loops of the bound on tree edit scores; see Alignment. Only for target.cpp.
#pragma once

#include "simd/vectors.h"

namespace sl::simd {
namespace {

// The table holds differences between neighbouring scores, which fit in a byte. Each lane is one
// column behind the lane before it, so a step needs only what that lane has gained a step earlier.
void align(Alignment alignment, ptrdiff_t first, size_t count, ptrdiff_t direction) {
  using Bytes = Vec<uint8_t>;
  // A cell waits for the one above it, so independent vectors take turns.
  constexpr size_t kParts = kSegments / kBytes < 2 ? 1 : 2;
  struct Column {
    Bytes kind, low_code, high_code, if_renamed, if_equal, gain;
  };
  const Symbols down = alignment.down;
  const Symbols across = alignment.across;
  const ptrdiff_t top = direction > 0 ? 0 : ptrdiff_t(alignment.segment_length - 1);

  for (ptrdiff_t step = first; count > 0; --count, step += direction) {
    uint8_t* gains = alignment.gains + step * ptrdiff_t(kGainsPitch);
    const uint8_t* handed_on = gains - direction * ptrdiff_t(kGainsPitch + 1);
    for (size_t first_lane = 0; first_lane < kSegments; first_lane += kParts * kBytes) {
      Column columns[kParts];
      for (size_t part = 0; part < kParts; ++part) {
        const auto lane = ptrdiff_t(first_lane + part * kBytes);
        const auto kind = load<Bytes>(across.kinds + lane - step);
        const Bytes if_equal = larger(kind, Bytes{} + 2);
        columns[part] = {kind,
                         load<Bytes>(across.low_codes + lane - step),
                         load<Bytes>(across.high_codes + lane - step),
                         if_equal / 2,
                         if_equal,
                         load<Bytes>(handed_on + lane)};
      }
      ptrdiff_t row = top * ptrdiff_t(kSegments) + ptrdiff_t(first_lane);
      for (size_t k = 0; k < alignment.segment_length; ++k) {
#pragma GCC unroll 2
        for (size_t part = 0; part < kParts; ++part) {
          Column& column = columns[part];
          const size_t at = size_t(row) + part * kBytes;
          const auto kind = load<Bytes>(down.kinds + at);
          const Bytes difference = (load<Bytes>(down.low_codes + at) ^ column.low_code) |
                                   (load<Bytes>(down.high_codes + at) ^ column.high_code);
          const Bytes renamed = smaller(Bytes(kind & column.kind), column.if_renamed);
          // GCC 12 cannot compile a masked maximum of bytes that are in memory, so both are masked.
          const Bytes paired =
              larger(difference == 0 ? kind : renamed, difference == 0 ? column.if_equal : Bytes{});
          const auto rise = load<Bytes>(alignment.rises + at);
          const Bytes best = larger(larger(paired, rise), column.gain);
          store(alignment.rises + at, Bytes(best - column.gain));
          column.gain = best - rise;
        }
        row += direction * ptrdiff_t(kSegments);
      }
      for (size_t part = 0; part < kParts; ++part) {
        store(gains + first_lane + part * kBytes, columns[part].gain);
      }
    }
  }
}

Crossings find_crossings(const int32_t* sums, const uint8_t* forward, const uint8_t* backward,
                         int32_t steps, int32_t least) {
  Crossings found;
  int32_t running[kSegments];
  for (size_t lane = 0; lane < kSegments; ++lane) {
    running[lane] = sums[lane];
    found.first[lane] = sums[lane] >= least ? -1 : steps;
    found.last[lane] = -1;
  }
  for (int32_t step = 0; step < steps; ++step) {
    for (size_t lane = 0; lane < kSegments; ++lane) {
      running[lane] += int8_t(forward[lane] - backward[lane]);
      const bool is_enough = running[lane] >= least;
      found.first[lane] = smaller(found.first[lane], is_enough ? step : steps);
      found.last[lane] = larger(found.last[lane], is_enough ? step : -1);
    }
    forward += kGainsPitch;
    backward += kGainsPitch;
  }
  return found;
}

}  // namespace
}  // namespace sl::simd
