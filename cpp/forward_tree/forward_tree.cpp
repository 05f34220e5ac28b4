#include "forward_tree/forward_tree.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "forward_tree/groups.h"

namespace sl {
namespace {

using simd::Hit;
using simd::kPanel;

constexpr size_t kKeysPerScan = 120;  // a multiple of every register tile's keys
constexpr size_t kHitsBeforeCull = 8192;
constexpr size_t kWidestForInt8 = size_t{1} << 17;
constexpr size_t kCentreSample = 32;
// Rows are scaled to below 2^30, which leaves the rotation room under the filter's limit of 2^40.
constexpr int kFilterExponent = 30;
constexpr size_t kExactPerPoll = 256;
// Past this many entries, one working copy of a layer per thread would waste memory.
constexpr size_t kLargeLayer = size_t{1} << 25;

// Costs in int8 comparisons. int16 takes one more for each key, and quantising a row again.
constexpr size_t kCostOfExactDistance = 50;
constexpr size_t kCostOfQuantising = 400;
constexpr size_t kPanelsWorthATrial = 5;

// Rough times, which only decide how many threads to start.
constexpr double kNanosecondsPerProduct = 0.003;
constexpr double kNanosecondsToPrepareEntry = 0.5;
constexpr size_t kOverheadEntriesPerRow = 64;

// The mean of a sample of rows without its farthest quarter. Real states share a large offset,
// but one or two tokens lie far enough out to drag a plain mean with them.
template <class T>
std::vector<T> robust_centre(const Layer<T>& layer, const Groups& groups, T scale) {
  const size_t count = std::min(groups.size(), kCentreSample);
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
    const size_t middle_of_share = (2 * r + 1) * groups.size() / (2 * count);
    sample.emplace_back(0, layer.row(groups.first(middle_of_share)));
  }
  std::vector<T> mean = mean_of(count, 1);
  for (T& entry : mean) entry = std::isfinite(entry) ? entry : 0;
  for (auto& [distance, row] : sample) {
    distance = layer.ops.squared_distance(row, mean.data(), width, layer.exact_scale());
  }
  std::sort(sample.begin(), sample.end());
  return mean_of(count - count / 4, scale);
}

// Builds one layer's tree at a time, and keeps its buffers for the next.
template <class T>
class TreeBuilder {
 public:
  TreeBuilder(const simd::Kernels& kernels, Stop& stop)
      : kernels_(kernels), stop_(stop), layer_(kernels) {}

  void build(const States& states, size_t index, size_t tokens, int32_t* heads, double* distances,
             int threads) {
    std::fill(heads, heads + states.tokens, -1);
    if (distances) std::fill(distances, distances + states.tokens, 0.0);
    if (tokens == 0) return;
    heads_ = heads;
    distances_ = distances;
    layer_.read(states, index, tokens, threads, stop_);
    groups_.build(layer_, stop_);
    groups_.chain_repeats(heads);
    heads[0] = 0;
    const size_t rows = groups_.size();
    if (rows == 1) return;

    width_ = round_up(states.width, simd::kRotationBlock);
    const double per_entry = kNanosecondsPerEntryPass + kNanosecondsPerProduct * rows;
    threads = useful_threads(threads, per_entry * rows * width_);
    if (scratch_.size() < size_t(threads)) scratch_.resize(threads);
    const bool narrow = kernels_.int8.block_bytes > 0 && width_ <= kWidestForInt8;
    quantise(narrow ? kernels_.int8 : kernels_.int16, threads);

    size_t panels = runs_of(rows, kPanel);
    if (narrow && panels >= kPanelsWorthATrial) {
      // Where distances crowd together, int8 rules out too little. The last panel tells.
      --panels;
      const size_t queries = rows - panels * kPanel;
      const size_t exact = search_panel(panels, scratch_[0]);
      if (exact * kCostOfExactDistance > queries * (rows + kCostOfQuantising)) {
        quantise(kernels_.int16, threads);
      }
    }
    parallel_for(panels, threads, stop_, [&](size_t task, int worker) {
      search_panel(panels - 1 - task, scratch_[worker]);  // the longest first
    });
  }

 private:
  struct Scratch {
    Buffer<char> packed;
    Buffer<Hit> hits, sorted;
  };

  struct Nearest {
    double squared = std::numeric_limits<double>::infinity();
    int32_t head = -1;
  };

  size_t row_bytes() const { return width_ / simd::kRotationBlock * filter_->block_bytes; }

  void quantise(const simd::Filter& filter, int threads) {
    filter_ = &filter;
    const T scale = layer_.scale_to(kFilterExponent);
    to_filter_units_ = simd::kRotationGain * (scale / layer_.exact_scale());
    const std::vector<T> centre = robust_centre(layer_, groups_, scale);
    const size_t bytes = row_bytes();
    integers_.reserve(groups_.size() * bytes);
    info_.resize(groups_.size());
    for_row_runs(groups_.size(), width_, threads, stop_, [&](size_t begin, size_t end) {
      Buffer<float> rotated;
      rotated.reserve(width_);
      for (size_t row = begin; row < end; ++row) {
        layer_.ops.rotate(layer_.row(groups_.first(row)), centre.data(), scale, layer_.width(),
                          rotated.data());
        info_[row] = filter.quantise(rotated.data(), width_, integers_.data() + row * bytes);
      }
    });
  }

  // Finds the heads of one panel of rows. Returns how many exact distances that took.
  size_t search_panel(size_t index, Scratch& scratch) {
    simd::Panel panel;
    panel.first = index * kPanel;
    panel.count = std::min(kPanel, groups_.size() - panel.first);
    for (size_t lane = 0; lane < kPanel; ++lane) {
      const simd::Quantised& info = info_[panel.first + std::min(lane, panel.count - 1)];
      panel.step[lane] = info.step;
      panel.norm[lane] = info.norm;
      panel.error[lane] = info.error;
      panel.bound[lane] = std::numeric_limits<float>::infinity();
    }
    const size_t bytes = row_bytes();
    panel.packed = scratch.packed.reserve(kPanel * bytes);
    filter_->pack(integers_.data() + panel.first * bytes, panel.count, width_,
                  scratch.packed.data());

    constexpr size_t kCapacity = kHitsBeforeCull + kPanel * kKeysPerScan;
    Hit* hits = scratch.hits.reserve(kCapacity);
    Hit* sorted = scratch.sorted.reserve(kCapacity);
    Nearest nearest[kPanel];
    size_t pending = 0;
    size_t exact = 0;
    // Near tokens tend to be similar, so going backwards tightens the bounds early.
    for (size_t end = panel.first + panel.count - 1; end > 0;) {
      stop_.check();
      const size_t begin = end - std::min(end, kKeysPerScan);
      pending +=
          filter_->scan(panel, integers_.data(), info_.data(), width_, begin, end, hits + pending);
      end = begin;
      if (pending < kHitsBeforeCull && end > 0) continue;
      const auto beaten = [&](const Hit& hit) { return hit.lower > panel.bound[hit.lane]; };
      pending = size_t(std::remove_if(hits, hits + pending, beaten) - hits);
      if (pending < kHitsBeforeCull / 2 && end > 0) continue;
      exact += decide(panel, hits, pending, sorted, nearest, end == 0);
      pending = 0;
    }
    const size_t first_lane = panel.first == 0 ? 1 : 0;  // the root has no head to find
    for (size_t lane = first_lane; lane < panel.count; ++lane) {
      const int32_t token = groups_.first(panel.first + lane);
      heads_[token] = nearest[lane].head;
      if (distances_) distances_[token] = layer_.distance_from(nearest[lane].squared);
    }
    return exact;
  }

  // Measures each query's hits, likeliest first: one exact distance rules out most of the rest.
  size_t decide(simd::Panel& panel, const Hit* hits, size_t count, Hit* sorted, Nearest* nearest,
                bool last) {
    // A counting sort by lane.
    size_t start[kPanel + 1] = {};
    for (size_t h = 0; h < count; ++h) ++start[hits[h].lane];
    std::partial_sum(start, start + kPanel + 1, start);
    for (size_t h = 0; h < count; ++h) sorted[--start[hits[h].lane]] = hits[h];

    size_t exact = 0;
    for (size_t lane = 0; lane < panel.count; ++lane) {
      Hit* hit = sorted + start[lane];
      Hit* const end = sorted + start[lane + 1];
      const int32_t token = groups_.first(panel.first + lane);
      Nearest& best = nearest[lane];
      const bool only_candidate = last && best.head < 0 && end - hit == 1;
      if (only_candidate && !distances_) {
        best.head = groups_.latest_before(hit->key, token);
        continue;
      }
      std::sort(hit, end, [](const Hit& a, const Hit& b) { return a.lower < b.lower; });
      for (; hit < end && hit->lower <= panel.bound[lane]; ++hit) {
        stop_.check_every(kExactPerPoll, exact);
        ++exact;
        const double squared = layer_.squared_distance(token, groups_.first(hit->key));
        if (squared > best.squared) continue;
        const int32_t head = groups_.latest_before(hit->key, token);
        if (squared < best.squared || head > best.head) best = {squared, head};
        const float bound = float(std::sqrt(squared) * to_filter_units_) * simd::kSlack;
        panel.bound[lane] = std::min(panel.bound[lane], bound);
      }
    }
    return exact;
  }

  const simd::Kernels& kernels_;
  Stop& stop_;
  Layer<T> layer_;
  Groups groups_;
  const simd::Filter* filter_ = nullptr;
  size_t width_ = 0;
  double to_filter_units_ = 1;
  Buffer<char> integers_;
  std::vector<simd::Quantised> info_;
  std::vector<Scratch> scratch_;
  int32_t* heads_ = nullptr;
  double* distances_ = nullptr;
};

// A layer to each thread needs no synchronisation. The other layers are each shared by all threads.
size_t layers_for_one_thread_each(const States& states, int threads) {
  if (states.tokens * states.width > kLargeLayer) return 0;
  const bool too_short_to_share = states.tokens < kPanel * size_t(threads);
  return too_short_to_share ? states.layers : states.layers - states.layers % threads;
}

template <class T>
void build_all(const States& states, const int64_t* lengths, int32_t* heads, double* distances,
               int threads, Stop& stop) {
  const double entries =
      double(states.layers) * states.tokens * (states.width + kOverheadEntriesPerRow);
  threads = useful_threads(
      threads, entries * (kNanosecondsToPrepareEntry + kNanosecondsPerProduct * states.tokens));
  std::vector<TreeBuilder<T>> builders;
  for (int worker = 0; worker < threads; ++worker) builders.emplace_back(simd::kernels(), stop);
  const auto build = [&](size_t layer, int worker, int inner_threads) {
    const size_t offset = layer * states.tokens;
    builders[worker].build(states, layer, size_t(lengths[layer]), heads + offset,
                           distances ? distances + offset : nullptr, inner_threads);
  };
  const size_t whole = layers_for_one_thread_each(states, threads);
  parallel_for(whole, threads, stop, [&](size_t layer, int worker) { build(layer, worker, 1); });
  for (size_t layer = whole; layer < states.layers; ++layer) build(layer, 0, threads);
}

}  // namespace

void forward_trees(const States& states, const int64_t* lengths, int32_t* heads, double* distances,
                   int threads, Stop& stop) {
  const auto build = states.dtype == Dtype::kFloat64 ? build_all<double> : build_all<float>;
  build(states, lengths, heads, distances, threads, stop);
}

}  // namespace sl
