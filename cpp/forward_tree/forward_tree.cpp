#include "forward_tree/forward_tree.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "forward_tree/groups.h"
#include "forward_tree/quantised_rows.h"

namespace sl {
namespace {

using simd::Hit;
using simd::kPanel;

constexpr size_t kHitsBeforeCull = 8192;
constexpr size_t kExactPerPoll = 256;
constexpr size_t kPanelsWorthATrial = 5;

// Builds one layer's tree at a time, and keeps its buffers for the next.
template <class T>
class TreeBuilder {
 public:
  TreeBuilder(const simd::Kernels& kernels, Stop& stop)
      : kernels_(kernels), stop_(stop), layer_(kernels) {}

  void build(const States& states, size_t index, size_t tokens, int32_t* heads, double* distances,
             int threads) {
    heads_ = heads;
    distances_ = distances;
    layer_.read(states, index, tokens, threads, stop_);
    groups_.build(layer_, stop_);
    groups_.chain_repeats(heads);
    heads[0] = 0;
    const size_t rows = groups_.size();
    if (rows == 1) return;

    const double per_entry = kNanosecondsPerEntryPass + kNanosecondsPerProduct * rows;
    threads = useful_threads(threads, per_entry * rows * states.width);
    if (scratch_.size() < size_t(threads)) scratch_.resize(threads);
    const bool narrow = can_use_int8(kernels_, states.width);
    rows_.fill(layer_, groups_.firsts(), narrow ? kernels_.int8 : kernels_.int16, threads, stop_);

    const auto search = [&](Rows queries) {
      for_each_panel(queries, threads, stop_,
                     [&](Rows panel, int worker) { search_panel(panel, scratch_[worker]); });
    };
    std::vector<int32_t> all(rows);
    std::iota(all.begin(), all.end(), 0);
    const size_t panels = runs_of(rows, kPanel);
    if (panels < kPanelsWorthATrial) return search(all_of(all));

    // Where distances crowd together, or rows lie in tight clusters, the filter rules out too
    // little. The last panel tells.
    const size_t rest = (panels - 1) * kPanel;
    const size_t exact = search_panel({all.data() + rest, rows - rest}, scratch_[0]);
    if (exact * kCostOfExactDistance <= (rows - rest) * (rows + kCostOfQuantising)) {
      return search({all.data(), rest});
    }
    Clusters clusters;
    clusters.find(layer_, groups_.firsts(), threads, stop_);
    rows_.fill_for_each(clusters, layer_, groups_.firsts(), {0, rest, 0, true}, kernels_.int16,
                        threads, stop_, search);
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

  // Finds the heads of one panel of rows. Returns how many exact distances that took.
  size_t search_panel(Rows queries, Scratch& scratch) {
    simd::Panel panel = rows_.panel(queries, QuantisedRows::kNoBound, scratch.packed);
    constexpr size_t kCapacity = kHitsBeforeCull + kHitsPerScan;
    Hit* hits = scratch.hits.reserve(kCapacity);
    Hit* sorted = scratch.sorted.reserve(kCapacity);
    Nearest nearest[kPanel];
    size_t pending = 0;
    size_t exact = 0;
    // Near tokens tend to be similar, so going backwards tightens the bounds early.
    for (auto end = size_t(queries[queries.size - 1]); end > 0;) {
      stop_.check();
      const size_t begin = end - std::min(end, kKeysPerScan);
      pending +=
          rows_.scan(panel, {begin, end, simd::Wanted::kNearestEarlier, nullptr}, hits + pending);
      end = begin;
      if (pending < kHitsBeforeCull && end > 0) continue;
      const auto beaten = [&](const Hit& hit) { return hit.lower > panel.bound[hit.lane]; };
      pending = size_t(std::remove_if(hits, hits + pending, beaten) - hits);
      if (pending < kHitsBeforeCull / 2 && end > 0) continue;
      exact += decide(panel, hits, pending, sorted, nearest, end == 0);
      pending = 0;
    }
    const size_t first_lane = queries[0] == 0 ? 1 : 0;  // the root has no head to find
    for (size_t lane = first_lane; lane < panel.count; ++lane) {
      const int32_t token = groups_.first(panel.rows[lane]);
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
      const int32_t token = groups_.first(panel.rows[lane]);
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
        panel.bound[lane] = std::min(panel.bound[lane], rows_.bound_for(squared));
      }
    }
    return exact;
  }

  const simd::Kernels& kernels_;
  Stop& stop_;
  Layer<T> layer_;
  Groups groups_;
  QuantisedRows rows_;
  std::vector<Scratch> scratch_;
  int32_t* heads_ = nullptr;
  double* distances_ = nullptr;
};

}  // namespace

void forward_trees(const States& states, const int64_t* lengths, int32_t* heads, double* distances,
                   int threads, Stop& stop) {
  const auto build = states.dtype == Dtype::kFloat64 ? build_each_layer<TreeBuilder<double>>
                                                     : build_each_layer<TreeBuilder<float>>;
  build(states, lengths, heads, distances, threads, stop);
}

}  // namespace sl
