// Passes over rows of edge scores; see ScoreOps. Only for target.cpp.
//
// A row's tail is covered by one last vector that overlaps the one before, which a maximum allows.
#pragma once

#include "simd/vectors.h"

namespace sl::simd {
namespace {

template <class T>
constexpr T kInfinity = T(__builtin_inf());

// Node numbers are held as T, which is exact below 2^24 and keeps all vectors one shape.
template <class T, size_t kLanes>
struct ScoreLanes {
  using V = Vec<T, kLanes>;

  // The scores from `at`, with two nodes' entries made -inf, as is any NaN or +inf.
  SL_INLINE V read(const T* row, size_t at, Skipped skipped) {
    V nodes;
    for (size_t lane = 0; lane < kLanes; ++lane) nodes[lane] = T(lane);
    nodes += T(int32_t(at));
    const V none = V{} - kInfinity<T>;
    const V scores = ((nodes == T(skipped.a)) | (nodes == T(skipped.b))) ? none : load<V>(row + at);
    invalid = scores < kInfinity<T> ? invalid : V{} + 1;
    return scores < kInfinity<T> ? scores : none;
  }

  V invalid = {};
};

template <class T, size_t kLanes = kBytes / sizeof(T)>
BestEdge best_in_short_row(const T* row, size_t n, Skipped skipped) {
  if constexpr (kLanes > 1) {
    if (n < kLanes) return best_in_short_row<T, kLanes / 2>(row, n, skipped);
  }
  using V = Vec<T, kLanes>;
  ScoreLanes<T, kLanes> lanes;
  V best = V{} - kInfinity<T>;
  V where = {};
  V offsets;
  for (size_t lane = 0; lane < kLanes; ++lane) offsets[lane] = T(lane);
  for (size_t next = 0; next < n; next += kLanes) {
    const size_t at = smaller(next, n - kLanes);
    const V scores = lanes.read(row, at, skipped);
    where = scores >= best ? offsets + T(int32_t(at)) : where;
    best = larger(best, scores);
  }
  const T score = lane_max(best);
  return {score, int32_t(lane_max(best == score ? where : V{})), lane_max(lanes.invalid) > 0};
}

// A long row is cut into stretches. Those without a skipped node need only their maximum, which
// takes a third of the operations, and then only the best stretch is searched for its position.
template <class T>
BestEdge best_in_row(const T* row, size_t n, Skipped skipped) {
  using V = Vec<T>;
  using Mask = decltype(V{} < V{});
  constexpr size_t kLanes = kBytes / sizeof(T);
  constexpr size_t kVectors = 8;
  constexpr size_t kStretch = kVectors * kLanes;
  const auto search = [&](size_t at, size_t length) {
    const Skipped within = {skipped.a - int32_t(at), skipped.b - int32_t(at)};
    BestEdge edge = best_in_short_row(row + at, length, within);
    edge.head += int32_t(at);
    return edge;
  };
  if (n < 4 * kStretch) return search(0, n);

  const V none = V{} - kInfinity<T>;
  V best = none;
  V where = {};
  Mask valid = ~Mask{};
  bool invalid = false;
  for (size_t next = 0; next < n; next += kStretch) {
    const size_t at = smaller(next, n - kStretch);
    V peak = none;
    if (size_t(skipped.a) - at < kStretch || size_t(skipped.b) - at < kStretch) {
      const BestEdge edge = search(at, kStretch);
      invalid |= edge.invalid;
      peak = V{} + T(edge.score);
    } else {
#pragma GCC unroll 8
      for (size_t v = 0; v < kVectors; ++v) {
        const V scores = load<V>(row + at + v * kLanes);
        const Mask usable = scores < kInfinity<T>;
        valid &= usable;
        peak = larger(usable ? scores : none, peak);
      }
    }
    where = peak >= best ? V{} + T(int32_t(at)) : where;
    best = larger(best, peak);
  }
  BestEdge edge = search(size_t(lane_max(best == lane_max(best) ? where : V{})), kStretch);
  edge.invalid = invalid || lane_sum(~valid) != 0;
  return edge;
}

// After the first rows, few scores reach their column's best. So a vector of columns is first only
// compared with that, in all the rows.
template <class T, size_t kLanes = kBytes / sizeof(T)>
bool update_columns(const T* rows, ptrdiff_t stride, size_t count, size_t n, Skipped skipped,
                    T* best, T* heads) {
  if constexpr (kLanes > 1) {
    if (n < kLanes)
      return update_columns<T, kLanes / 2>(rows, stride, count, n, skipped, best, heads);
  }
  using V = Vec<T, kLanes>;
  ScoreLanes<T, kLanes> lanes;
  const auto update = [&](size_t at, V top, V chosen) {
    auto is_below = ~(V{} < V{});
    for (size_t r = 0; r < count; ++r) is_below &= load<V>(rows + ptrdiff_t(r) * stride + at) < top;
    if (lane_sum(~is_below) == 0) return;
    for (size_t r = 0; r < count; ++r) {
      const int32_t head = skipped.a + int32_t(r);
      const V scores = lanes.read(rows + ptrdiff_t(r) * stride, at, {head, skipped.b});
      chosen = scores >= top ? V{} + T(head) : chosen;
      top = larger(top, scores);
    }
    store(heads + at, chosen);
    store(best + at, top);
  };
  // Read before the loop stores to it: a load that overlaps a pending store would stall.
  const V tail_best = load<V>(best + n - kLanes);
  const V tail_heads = load<V>(heads + n - kLanes);
  for (size_t at = 0; at + kLanes < n; at += kLanes) {
    update(at, load<V>(best + at), load<V>(heads + at));
  }
  update(n - kLanes, tail_best, tail_heads);
  return lane_max(lanes.invalid) > 0;
}

template <class T>
void absorb(double* into, double into_offset, const T* row, double scale, double offset, size_t n) {
  size_t k = 0;
  for (; k + kDoubles <= n; k += kDoubles) {
    store(into + k,
          larger(load_doubles(row + k) * scale - offset, load_doubles(into + k) - into_offset));
  }
  for (; k < n; ++k) into[k] = larger(row[k] * scale - offset, into[k] - into_offset);
}

// Of the two rows of a 2 x 2 arrangement of blocks of kBlock lanes, the one after transposing it.
template <size_t kBlock, bool kSecond, class V, size_t... kLane>
SL_INLINE V swap_blocks(V a, V b, std::index_sequence<kLane...>) {
  constexpr size_t kLanes = sizeof...(kLane);
  constexpr size_t kShift = kSecond ? kBlock : 0;
  return __builtin_shufflevector(a, b,
                                 ((kLane & kBlock ? kLanes - kBlock : 0) + kLane + kShift)...);
}

template <size_t kLanes, size_t kBlock = 1, class V>
SL_INLINE void transpose_vectors(V* rows) {
  if constexpr (kBlock < kLanes) {
#pragma GCC unroll 16
    for (size_t r = 0; r < kLanes; ++r) {
      if (r & kBlock) continue;
      const V a = rows[r];
      const V b = rows[r + kBlock];
      rows[r] = swap_blocks<kBlock, false>(a, b, std::make_index_sequence<kLanes>{});
      rows[r + kBlock] = swap_blocks<kBlock, true>(a, b, std::make_index_sequence<kLanes>{});
    }
    transpose_vectors<kLanes, 2 * kBlock>(rows);
  }
}

template <class T>
void transpose(const T* from, ptrdiff_t stride, T* to, size_t pitch) {
  constexpr size_t kLanes = kBytes / sizeof(T);
  for (size_t top = 0; top < kTransposeTile; top += kLanes) {
    for (size_t left = 0; left < kTransposeTile; left += kLanes) {
      Vec<T> rows[kLanes];
#pragma GCC unroll 16
      for (size_t r = 0; r < kLanes; ++r) {
        rows[r] = load<Vec<T>>(from + ptrdiff_t(top + r) * stride + left);
      }
      transpose_vectors<kLanes>(rows);
#pragma GCC unroll 16
      for (size_t c = 0; c < kLanes; ++c) store(to + (left + c) * pitch + top, rows[c]);
    }
  }
}

template <class T>
constexpr ScoreOps<T> kScoreOps = {best_in_row<T>, update_columns<T>, absorb<T>, transpose<T>};

}  // namespace
}  // namespace sl::simd
