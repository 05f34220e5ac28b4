// Chosen rows of a layer as integers, which the filter of simd/kernels.h scans.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "forward_tree/clusters.h"

namespace sl {

using Rows = Span<const int32_t>;  // places in a list of tokens, ascending

constexpr size_t kKeysPerScan = 120;  // a multiple of every register tile's keys
constexpr size_t kHitsPerScan = simd::kPanel * kKeysPerScan;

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
    const std::vector<T> centre = robust_centre(layer, tokens, layer.scale_to(kFilterExponent));
    prepare(layer, tokens.size, filter);
    quantise(tokens.size, [](size_t at) { return at; }, centre, layer, tokens, threads, stop);
  }

  // The rows from `first` to `end` as queries. Their keys are the rows before `keys`, or, if they
  // need only `earlier` ones, those before each query.
  struct Scan {
    size_t first, end, keys;
    bool earlier;
  };

  // Calls search(queries) until it has had them all. Before each call it fills itself as suits
  // those queries: with `filter`, or in int16 around their cluster.
  template <class T, class Search>
  void fill_for_each(const Clusters& clusters, const Layer<T>& layer, Tokens tokens, Scan scan,
                     const simd::Filter& filter, int threads, Stop& stop, Search search) {
    std::vector<std::vector<int32_t>> queries(1 + clusters.size());
    for (size_t row = scan.first; row < scan.end; ++row) {
      queries[1 + clusters.of(tokens[row])].push_back(int32_t(row));
    }
    for (size_t at = 0; at < queries.size(); ++at) {
      if (queries[at].empty()) continue;
      if (at == 0) {
        fill(layer, tokens, filter, threads, stop);
      } else {
        const size_t keys = scan.earlier ? size_t(queries[at].back()) : scan.keys;
        fill_for_cluster(clusters.centre(at - 1), all_of(queries[at]), keys, layer, tokens, threads,
                         stop);
      }
      search(all_of(queries[at]));
    }
  }

  // Up to kPanel rows as queries, each with this `bound`. They live in `packed`.
  simd::Panel panel(Rows rows, float bound, Buffer<char>& packed) const {
    simd::Panel panel;
    panel.count = rows.size;
    for (size_t lane = 0; lane < simd::kPanel; ++lane) {
      panel.rows[lane] = rows[std::min(lane, panel.count - 1)];
      const simd::Quantised& info = info_[panel.rows[lane]];
      panel.step[lane] = info.step;
      panel.norm[lane] = info.norm;
      panel.error[lane] = info.error;
      panel.bound[lane] = bound;
    }
    panel.packed = packed.reserve(simd::kPanel * row_bytes_);
    filter_->pack(integers_.data(), panel.rows, width_, packed.data());
    return panel;
  }

  // See simd::Filter.
  size_t scan(simd::Panel& panel, simd::Keys keys, simd::Hit* hits) const {
    return filter_->scan(panel, integers_.data(), info_.data(), width_, keys, hits);
  }

  // The distance of a hit is at most this.
  float upper_bound(const simd::Panel& panel, const simd::Hit& hit) const {
    const float error = panel.error[hit.lane] + info_[hit.key].error;
    const float rounding = (panel.norm[hit.lane] + info_[hit.key].norm) * simd::kBoundWidth;
    const float between = hit.lower + error;
    return (std::sqrt(between * between + rounding) + error) * simd::kSlack;
  }

  // No hit on two rows at this squared distance, or a smaller one, has a `lower` above the result.
  float bound_for(double squared) const {
    return float(std::sqrt(squared) * to_filter_units_) * simd::kSlack;
  }

  // A `lower` that may stand for this squared distance.
  float bound_below(double squared) const { return float(std::sqrt(squared) * to_filter_units_); }

  static constexpr float kNoBound = std::numeric_limits<float>::infinity();

 private:
  // Rows are scaled to below 2^30, which leaves the rotation room under the filter's limit of 2^40.
  static constexpr int kFilterExponent = 30;

  template <class T>
  void prepare(const Layer<T>& layer, size_t rows, const simd::Filter& filter) {
    filter_ = &filter;
    width_ = round_up(layer.width(), simd::kRotationBlock);
    row_bytes_ = width_ / simd::kRotationBlock * filter.block_bytes;
    to_filter_units_ =
        simd::kRotationGain * (layer.scale_to(kFilterExponent) / layer.exact_scale());
    integers_.reserve(rows * row_bytes_);
    info_.resize(rows);
  }

  // Fills row_at(k) for each k below `count`. `centre` is at the filter's scale.
  template <class T, class RowAt>
  void quantise(size_t count, RowAt row_at, const std::vector<T>& centre, const Layer<T>& layer,
                Tokens tokens, int threads, Stop& stop) {
    const T scale = layer.scale_to(kFilterExponent);
    for_row_runs(count, width_, threads, stop, [&](size_t begin, size_t end) {
      Buffer<float> rotated;
      rotated.reserve(width_);
      for (size_t at = begin; at < end; ++at) {
        const size_t row = row_at(at);
        layer.ops.rotate(layer.row(tokens[row]), centre.data(), scale, layer.width(),
                         rotated.data());
        info_[row] = filter_->quantise(rotated.data(), width_, integers_.data() + row * row_bytes_);
      }
    });
  }

  // A key far from the queries has a large error e, but little of it counts. Given the key's true
  // length L, the error enters a squared distance only through its product with a query of length
  // at most R. That moves the distance by at most 2 R e / (L - R).
  template <class T>
  void fill_for_cluster(int32_t centre_token, Rows queries, size_t keys, const Layer<T>& layer,
                        Tokens tokens, int threads, Stop& stop) {
    constexpr double kRoomForRounding = 1.001;
    const T scale = layer.scale_to(kFilterExponent);
    std::vector<T> centre(layer.row(centre_token), layer.row(centre_token) + layer.width());
    for (T& entry : centre) entry *= scale;
    prepare(layer, tokens.size, simd::kernels().int16);
    const int32_t* later = first_not(queries, [&](size_t row) { return row < keys; });
    const auto row_at = [&](size_t at) { return at < keys ? at : size_t(later[at - keys]); };
    quantise(keys + size_t(queries.end() - later), row_at, centre, layer, tokens, threads, stop);
    double longest = 0;
    for (const int32_t row : queries) {
      longest = std::max<double>(longest,
                                 std::sqrt(info_[row].norm) * kRoomForRounding + info_[row].error);
    }
    for_row_runs(keys, width_, threads, stop, [&](size_t begin, size_t end) {
      for (size_t row = begin; row < end; ++row) {
        const double length =
            std::sqrt(layer.squared_distance(tokens[row], centre_token)) * to_filter_units_;
        if (length <= 3 * longest) continue;
        info_[row].norm = float(length * length * (1 - simd::kNormMargin));
        info_[row].error *= float(kRoomForRounding * 2 * longest / (length - longest));
      }
    });
  }

  const simd::Filter* filter_ = nullptr;
  size_t width_ = 0, row_bytes_ = 0;
  double to_filter_units_ = 1;
  Buffer<char> integers_;
  std::vector<simd::Quantised> info_;
};

// Calls search(up to kPanel of the rows, worker) until it has had them all. The last rows, which
// have the most earlier ones, go first.
template <class Search>
void for_each_panel(Rows rows, int threads, Stop& stop, Search search) {
  const size_t panels = runs_of(rows.size, simd::kPanel);
  parallel_for(panels, threads, stop, [&](size_t task, int worker) {
    const size_t first = (panels - 1 - task) * simd::kPanel;
    search(Rows{rows.data + first, std::min(simd::kPanel, rows.size - first)}, worker);
  });
}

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
template <class Builder, class... Options>
void build_each_layer(const States& states, const int64_t* lengths, int32_t* heads,
                      double* distances, int threads, Stop& stop, Options... options) {
  constexpr double kNanosecondsToPrepareEntry = 0.5;
  constexpr size_t kOverheadEntriesPerRow = 64;
  const double entries =
      double(states.layers) * states.tokens * (states.width + kOverheadEntriesPerRow);
  threads = useful_threads(
      threads, entries * (kNanosecondsToPrepareEntry + kNanosecondsPerProduct * states.tokens));
  std::vector<Builder> builders;
  for (int worker = 0; worker < threads; ++worker)
    builders.emplace_back(simd::kernels(), stop, options...);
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
