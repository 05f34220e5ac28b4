// Chosen rows of a layer as integers, which the filter of simd/kernels.h scans.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "forward_tree/states.h"
#include "support/span.h"

namespace sl {

using Tokens = Span<const int32_t>;

constexpr size_t kKeysPerScan = 120;  // a multiple of every register tile's keys
constexpr size_t kHitsPerScan = simd::kPanel * kKeysPerScan;

// Costs in int8 comparisons. int16 takes one more for each key, and quantising a row again.
constexpr size_t kCostOfExactDistance = 50;
constexpr size_t kCostOfQuantising = 400;

// A rough time, which only decides how many threads to start.
constexpr double kNanosecondsPerProduct = 0.003;

inline bool can_use_int8(const simd::Kernels& kernels, size_t width) {
  constexpr size_t kWidestForInt8 = size_t{1} << 17;
  return kernels.int8.block_bytes > 0 && width <= kWidestForInt8;
}

// The mean of a sample of rows without its farthest quarter. Real states share a large offset,
// but one or two tokens lie far enough out to drag a plain mean with them.
template <class T>
std::vector<T> robust_centre(const Layer<T>& layer, Tokens tokens, T scale) {
  constexpr size_t kSample = 32;
  const size_t count = std::min(tokens.size, kSample);
  const size_t width = layer.width();
  std::vector<std::pair<double, const T*>> sample;
  const auto mean_of = [&](size_t rows, T factor) {
    std::vector<T> mean(width);
    for (size_t r = 0; r < rows; ++r) {
      for (size_t k = 0; k < width; ++k) mean[k] += sample[r].second[k] * factor * (T{1} / rows);
    }
    return mean;
  };
  for (size_t r = 0; r < count; ++r) {
    const size_t middle_of_share = (2 * r + 1) * tokens.size / (2 * count);
    sample.emplace_back(0, layer.row(tokens[middle_of_share]));
  }
  std::vector<T> mean = mean_of(count, 1);
  for (T& entry : mean) entry = std::isfinite(entry) ? entry : 0;
  for (auto& [distance, row] : sample) {
    distance = layer.ops.squared_distance(row, mean.data(), width, layer.exact_scale());
  }
  std::sort(sample.begin(), sample.end());
  return mean_of(count - count / 4, scale);
}

class QuantisedRows {
 public:
  // Row r stands for tokens[r].
  template <class T>
  void fill(const Layer<T>& layer, Tokens tokens, const simd::Filter& filter, int threads,
            Stop& stop) {
    filter_ = &filter;
    width_ = round_up(layer.width(), simd::kRotationBlock);
    row_bytes_ = width_ / simd::kRotationBlock * filter.block_bytes;
    const T scale = layer.scale_to(kFilterExponent);
    to_filter_units_ = simd::kRotationGain * (scale / layer.exact_scale());
    const std::vector<T> centre = robust_centre(layer, tokens, scale);
    integers_.reserve(tokens.size * row_bytes_);
    info_.resize(tokens.size);
    for_row_runs(tokens.size, width_, threads, stop, [&](size_t begin, size_t end) {
      Buffer<float> rotated;
      rotated.reserve(width_);
      for (size_t row = begin; row < end; ++row) {
        layer.ops.rotate(layer.row(tokens[row]), centre.data(), scale, layer.width(),
                         rotated.data());
        info_[row] = filter.quantise(rotated.data(), width_, integers_.data() + row * row_bytes_);
      }
    });
  }

  // The rows from `first` as queries, each with this `bound`. They live in `packed`.
  simd::Panel panel(size_t first, float bound, Buffer<char>& packed) const {
    simd::Panel panel;
    panel.first = first;
    panel.count = std::min(simd::kPanel, info_.size() - first);
    for (size_t lane = 0; lane < simd::kPanel; ++lane) {
      const simd::Quantised& info = info_[first + std::min(lane, panel.count - 1)];
      panel.step[lane] = info.step;
      panel.norm[lane] = info.norm;
      panel.error[lane] = info.error;
      panel.bound[lane] = bound;
    }
    panel.packed = packed.reserve(simd::kPanel * row_bytes_);
    filter_->pack(integers_.data() + first * row_bytes_, panel.count, width_, packed.data());
    return panel;
  }

  // See simd::Filter.
  size_t scan(simd::Panel& panel, size_t begin, size_t end, simd::Hit* hits,
              const float* gaps = nullptr) const {
    return filter_->scan(panel, integers_.data(), info_.data(), width_, begin, end, gaps, hits);
  }

  // No hit on two rows at this squared distance, or a smaller one, has a `lower` above the result.
  float bound_for(double squared) const {
    return float(std::sqrt(squared) * to_filter_units_) * simd::kSlack;
  }

  static constexpr float kNoBound = std::numeric_limits<float>::infinity();

 private:
  // Rows are scaled to below 2^30, which leaves the rotation room under the filter's limit of 2^40.
  static constexpr int kFilterExponent = 30;

  const simd::Filter* filter_ = nullptr;
  size_t width_ = 0, row_bytes_ = 0;
  double to_filter_units_ = 1;
  Buffer<char> integers_;
  std::vector<simd::Quantised> info_;
};

// A layer to each thread needs no synchronisation. The other layers are each shared by all threads.
inline size_t layers_for_one_thread_each(const States& states, int threads) {
  // Past this many entries, one working copy of a layer per thread would waste memory.
  constexpr size_t kLargeLayer = size_t{1} << 25;
  if (states.tokens * states.width > kLargeLayer) return 0;
  const bool too_short_to_share = states.tokens < simd::kPanel * size_t(threads);
  return too_short_to_share ? states.layers : states.layers - states.layers % threads;
}

// Gives every layer to a `Builder`, of which each thread has one. Padding gets the head -1 and the
// distance 0. `distances` may be null.
template <class Builder>
void build_each_layer(const States& states, const int64_t* lengths, int32_t* heads,
                      double* distances, int threads, Stop& stop) {
  constexpr double kNanosecondsToPrepareEntry = 0.5;
  constexpr size_t kOverheadEntriesPerRow = 64;
  const double entries =
      double(states.layers) * states.tokens * (states.width + kOverheadEntriesPerRow);
  threads = useful_threads(
      threads, entries * (kNanosecondsToPrepareEntry + kNanosecondsPerProduct * states.tokens));
  std::vector<Builder> builders;
  for (int worker = 0; worker < threads; ++worker) builders.emplace_back(simd::kernels(), stop);
  const auto build = [&](size_t layer, int worker, int inner_threads) {
    int32_t* own_heads = heads + layer * states.tokens;
    double* own_distances = distances ? distances + layer * states.tokens : nullptr;
    std::fill_n(own_heads, states.tokens, -1);
    if (distances) std::fill_n(own_distances, states.tokens, 0.0);
    if (lengths[layer] == 0) return;
    builders[worker].build(states, layer, size_t(lengths[layer]), own_heads, own_distances,
                           inner_threads);
  };
  const size_t whole = layers_for_one_thread_each(states, threads);
  parallel_for(whole, threads, stop, [&](size_t layer, int worker) { build(layer, worker, 1); });
  for (size_t layer = whole; layer < states.layers; ++layer) build(layer, 0, threads);
}

}  // namespace sl
