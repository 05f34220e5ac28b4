// Each point's squared distance to its k-th nearest, counting itself and every repeat.
//
// The filter's k lowest upper bounds leave a few more than k points, and those are measured.
#pragma once

#include "forward_tree/groups.h"
#include "forward_tree/quantised_rows.h"

namespace sl {

template <class T>
class CoreSearch {
 public:
  CoreSearch(const Layer<T>& layer, const Groups& groups, size_t k, QuantisedRows& rows, Stop& stop)
      : layer_(layer), groups_(groups), k_(k), rows_(rows), stop_(stop) {}

  // Fills `cores`, by token, for the first of each group.
  void run(const Clusters& clusters, const simd::Filter& filter, int threads, double* cores) {
    cores_ = cores;
    std::vector<Scratch> scratch(threads);
    const size_t count = groups_.size();
    std::atomic<size_t> measured{0};
    const auto search_from = [&](size_t first, size_t end, const simd::Filter& chosen) {
      rows_.fill_for_each(clusters, layer_, groups_.firsts(), {first, end, count, false}, chosen,
                          threads, stop_, [&](Rows queries) {
                            for_each_panel(queries, threads, stop_, [&](Rows panel, int worker) {
                              measured += search(panel, scratch[worker]);
                            });
                          });
    };
    // Where distances crowd together, int8 rules out too little. A first panel tells.
    const size_t tried = clusters.size() == 0 ? std::min(count, simd::kPanel) : 0;
    search_from(0, tried, filter);
    const size_t needless = measured - std::min<size_t>(measured, tried * k_);
    const bool is_weak =
        tried == 0 || needless * kCostOfCandidate > tried * (count + kCostOfQuantising);
    search_from(tried, count, is_weak ? simd::kernels().int16 : filter);
  }

 private:
  static constexpr size_t kMeasuredPerPoll = 1024;

  struct Neighbours {
    std::vector<float> uppers;  // a heap of the k lowest
    std::vector<simd::Hit> hits;
  };

  struct Scratch {
    Buffer<char> packed;
    Buffer<simd::Hit> hits;
    Neighbours lanes[simd::kPanel];
    std::vector<std::pair<double, size_t>> measured;  // a distance, and how many points have it
  };

  // Returns how many distances it has measured.
  size_t search(Rows queries, Scratch& scratch) const {
    simd::Panel panel = rows_.panel(queries, QuantisedRows::kNoBound, scratch.packed);
    simd::Hit* hits = scratch.hits.reserve(kHitsPerScan);
    // Points often come sorted by something, so going outwards from the queries tightens early.
    const size_t scans = runs_of(groups_.size(), kKeysPerScan);
    const size_t own = size_t(queries[0]) / kKeysPerScan;
    for (size_t done = 0; done < scans; ++done) {
      stop_.check();
      const size_t begin = (own + done < scans ? own + done : scans - 1 - done) * kKeysPerScan;
      const size_t end = std::min(begin + kKeysPerScan, groups_.size());
      const size_t found =
          rows_.scan(panel, {begin, end, simd::Wanted::kWithinBound, nullptr}, hits);
      for (const simd::Hit& hit : Span<simd::Hit>{hits, found})
        keep(hit, panel, scratch.lanes[hit.lane]);
    }
    size_t measured = 0;
    for (size_t lane = 0; lane < queries.size; ++lane) {
      const int32_t token = groups_.first(queries[lane]);
      cores_[token] =
          kth_distance(token, scratch.lanes[lane].hits, panel.bound[lane], scratch.measured);
      measured += scratch.measured.size();
      scratch.lanes[lane].uppers.clear();
      scratch.lanes[lane].hits.clear();
    }
    return measured;
  }

  void keep(const simd::Hit& hit, simd::Panel& panel, Neighbours& near) const {
    float& bound = panel.bound[hit.lane];
    if (hit.lower > bound) return;
    near.hits.push_back(hit);
    const float upper = rows_.upper_bound(panel, hit);
    if (upper >= bound) return;
    if (near.uppers.size() == k_) {
      std::pop_heap(near.uppers.begin(), near.uppers.end());
      near.uppers.pop_back();
    }
    near.uppers.push_back(upper);
    std::push_heap(near.uppers.begin(), near.uppers.end());
    if (near.uppers.size() == k_) bound = near.uppers.front();
  }

  double kth_distance(int32_t token, const std::vector<simd::Hit>& hits, float bound,
                      std::vector<std::pair<double, size_t>>& measured) const {
    measured.clear();
    for (const simd::Hit& hit : hits) {
      if (hit.lower > bound) continue;
      stop_.check_every(kMeasuredPerPoll, measured.size());
      measured.emplace_back(layer_.squared_distance(token, groups_.first(hit.key)),
                            groups_.members(hit.key).size);
    }
    std::sort(measured.begin(), measured.end());
    size_t points = 0;
    for (const auto& [distance, copies] : measured) {
      points += copies;
      if (points >= k_) return distance;
    }
    return measured.back().first;
  }

  const Layer<T>& layer_;
  const Groups& groups_;
  const size_t k_;
  QuantisedRows& rows_;
  Stop& stop_;
  double* cores_ = nullptr;
};

}  // namespace sl
