#include "spanning_tree/filtered_tree.h"

#include <queue>
#include <random>

#include "forward_tree/quantised_rows.h"
#include "spanning_tree/cores.h"
#include "support/disjoint_sets.h"

namespace sl {
namespace {

using simd::Hit;
using simd::kPanel;

constexpr size_t kPointsPerSampled = 8;
constexpr size_t kFewPoints = 12;  // all their pairs are measured
// The threads hold about this many candidates for each point, before they settle some.
constexpr size_t kCandidatesPerPoint = 48;
constexpr size_t kCandidatesPerPoll = 1024;
// int8 is too coarse if its bounds are below this share of the distances for so many points.
constexpr float kLooseBound = 0.9f;
constexpr double kMostLooseShare = 0.2;

// Two tokens that the filter could not rule out, and its lower bound on the cost of their edge.
struct Candidate {
  float lower;
  int32_t a, b;
};

// The tokens of a spanning tree in single-linkage order, and the cost at which each joins the next.
struct Linkage {
  Linkage(std::vector<Edge> tree, size_t tokens) {
    constexpr int32_t kNone = -1;
    std::sort(tree.begin(), tree.end());
    // Each cluster is a linked list that starts at its leader.
    DisjointSets clusters(tokens);
    std::vector<int32_t> next(tokens, kNone), last(tokens);
    std::iota(last.begin(), last.end(), 0);
    std::vector<double> cost_to_next(tokens);
    for (const Edge& edge : tree) {
      const Edge leaders(edge.cost, clusters.leader(edge.low), clusters.leader(edge.high));
      next[last[leaders.low]] = leaders.high;
      cost_to_next[last[leaders.low]] = edge.cost;
      last[leaders.low] = last[leaders.high];
      clusters.join(leaders.low, leaders.high);
    }
    for (int32_t token = clusters.leader(tree[0].low); token != kNone; token = next[token]) {
      order.push_back(token);
      costs.push_back(cost_to_next[token]);
    }
  }

  std::vector<int32_t> order;
  std::vector<double> costs;
};

template <class T>
class FilteredTree {
 public:
  FilteredTree(const Layer<T>& layer, int threads, Stop& stop)
      : stop_(stop), layer_(layer), threads_(threads), workers_(threads) {
    filter_ = can_use_int8(kernels_, layer.width()) ? &kernels_.int8 : &kernels_.int16;
  }

  PointTree build(const Groups& groups, size_t min_samples) {
    clusters_.find(layer_, groups.firsts(), threads_, stop_);
    cores_.resize(layer_.tokens());
    if (min_samples > 1) {
      CoreSearch<T>(layer_, groups, min_samples, rows_, stop_)
          .run(clusters_, *filter_, threads_for(groups.size()), cores_.data());
    }
    // The order decides only how long this takes.
    points_.assign(groups.firsts().begin(), groups.firsts().end());
    std::shuffle(points_.begin(), points_.end(), std::minstd_rand());
    std::vector<Edge> edges = tree_of_first(points_.size());
    return {std::move(edges), std::move(cores_)};
  }

 private:
  struct Worker {
    Buffer<char> packed;
    Buffer<Hit> hits;
    std::vector<Candidate> candidates;
    std::vector<Edge> forest;  // of the candidates that it has settled
    size_t measured = 0;
  };

  Edge edge_at(double squared, int32_t a, int32_t b) const {
    return Edge(std::max({squared, cores_[a], cores_[b]}), a, b);
  }
  Edge measure(int32_t a, int32_t b) const { return edge_at(layer_.squared_distance(a, b), a, b); }

  int threads_for(size_t count) const {
    return useful_threads(threads_, kNanosecondsPerProduct * count * count * layer_.width());
  }

  // Calls search(queries, worker) for each panel of the scan's queries.
  template <class Search>
  void scan(Tokens tokens, QuantisedRows::Scan rows, Search search) {
    const int threads = threads_for(tokens.size);
    rows_.fill_for_each(
        clusters_, layer_, tokens, rows, *filter_, threads, stop_, [&](Rows queries) {
          for_each_panel(queries, threads, stop_,
                         [&](Rows panel, int thread) { search(panel, workers_[thread]); });
        });
  }

  // The depth of the recursion is the logarithm of `count`.
  std::vector<Edge> tree_of_first(size_t count) {
    if (count <= kFewPoints) {
      std::vector<Edge> all;
      for (size_t a = 0; a < count; ++a) {
        for (size_t b = 0; b < a; ++b) all.push_back(measure(points_[a], points_[b]));
      }
      Worker worker;
      worker.forest = all;
      settle(worker);
      return worker.forest;
    }
    const size_t sampled = runs_of(count, kPointsPerSampled);
    std::vector<Edge> rough = tree_of_first(sampled);
    const size_t loose = hang_from_sample(sampled, count, rough);
    if (filter_ != &kernels_.int16 && double(loose) > kMostLooseShare * double(count)) {
      filter_ = &kernels_.int16;
      hang_from_sample(sampled, count, rough);
    }
    return best_within(Linkage(std::move(rough), layer_.tokens()));
  }

  // Adds an edge to a near one of the `sampled` first points for each other point. Returns for how
  // many the filter's bound was far below the distance.
  size_t hang_from_sample(size_t sampled, size_t count, std::vector<Edge>& tree) {
    std::atomic<size_t> loose{0};
    tree.resize(count - 1, Edge(0, 0, 0));
    scan({points_.data(), count}, {sampled, count, sampled, false},
         [&](Rows queries, Worker& worker) {
           simd::Panel panel = rows_.panel(queries, QuantisedRows::kNoBound, worker.packed);
           Hit* hits = worker.hits.reserve(kHitsPerScan);
           std::vector<Hit> nearest(kPanel, {0, 0, QuantisedRows::kNoBound});
           for (size_t begin = 0; begin < sampled; begin += kKeysPerScan) {
             stop_.check();
             const simd::Keys keys{begin, std::min(begin + kKeysPerScan, sampled),
                                   simd::Wanted::kNearestEarlier, nullptr};
             for (const Hit& hit : Span<Hit>{hits, rows_.scan(panel, keys, hits)}) {
               if (hit.lower < nearest[hit.lane].lower) nearest[hit.lane] = hit;
             }
           }
           for (size_t lane = 0; lane < panel.count; ++lane) {
             const int32_t point = points_[queries[lane]];
             const int32_t near = points_[nearest[lane].key];
             const double squared = layer_.squared_distance(point, near);
             tree[queries[lane] - 1] = edge_at(squared, point, near);
             if (nearest[lane].lower < kLooseBound * rows_.bound_below(squared)) ++loose;
           }
         });
    return loose;
  }

  // The minimum spanning tree, from the pairs that are no farther apart than the linkage joins
  // them.
  std::vector<Edge> best_within(const Linkage& linkage) {
    const size_t count = linkage.order.size();
    std::vector<float> gaps;  // the filter's units are the same in every scan
    for (double cost : linkage.costs) gaps.push_back(rows_.bound_for(cost));
    const size_t most_candidates =
        count * std::max<size_t>(kCandidatesPerPoint / threads_for(count), 4);
    scan(all_of(linkage.order), {0, count, 0, true}, [&](Rows queries, Worker& worker) {
      simd::Panel panel = rows_.panel(queries, 0, worker.packed);
      Hit* hits = worker.hits.reserve(kHitsPerScan);
      for (auto end = size_t(queries[queries.size - 1]); end > 0;) {
        stop_.check();
        const simd::Keys keys{end - std::min(end, kKeysPerScan), end, simd::Wanted::kWithinGaps,
                              gaps.data()};
        for (const Hit& hit : Span<Hit>{hits, rows_.scan(panel, keys, hits)}) {
          const int32_t a = linkage.order[queries[hit.lane]];
          const int32_t b = linkage.order[hit.key];
          const float reach = rows_.bound_below(std::max(cores_[a], cores_[b]));
          worker.candidates.push_back({std::max(hit.lower, reach), a, b});
        }
        if (worker.candidates.size() > most_candidates) settle(worker);
        end = keys.begin;
      }
    });

    Worker all;
    for (Worker& worker : workers_) {
      all.candidates.insert(all.candidates.end(), worker.candidates.begin(),
                            worker.candidates.end());
      all.forest.insert(all.forest.end(), worker.forest.begin(), worker.forest.end());
      all.measured += worker.measured;
      worker = {};
    }
    settle(all);
    // Where distances crowd together, int8 rules out too little. The sample tells.
    if (count < points_.size() && all.measured * kCostOfCandidate >
                                      count * (kPointsPerSampled * count / 2 + kCostOfQuantising)) {
      filter_ = &kernels_.int16;
    }
    return std::move(all.forest);
  }

  // Kruskal's algorithm on a worker's forest and candidates. A candidate is measured only if the
  // edges that are surely shorter leave its ends apart.
  void settle(Worker& worker) const {
    const auto is_later = [](const Edge& a, const Edge& b) { return b < a; };
    std::priority_queue<Edge, std::vector<Edge>, decltype(is_later)> measured(
        is_later, std::move(worker.forest));
    worker.forest.clear();
    DisjointSets trees(layer_.tokens());
    const auto take_shortest = [&] {
      const Edge& edge = measured.top();
      if (trees.join(edge.low, edge.high)) worker.forest.push_back(edge);
      measured.pop();
    };
    std::vector<Candidate>& candidates = worker.candidates;
    std::sort(candidates.begin(), candidates.end(),
              [](const Candidate& a, const Candidate& b) { return a.lower < b.lower; });
    for (size_t c = 0; c < candidates.size(); ++c) {
      stop_.check_every(kCandidatesPerPoll, c);
      const auto [lower, a, b] = candidates[c];
      while (!measured.empty() && rows_.bound_for(measured.top().cost) < lower) take_shortest();
      if (trees.leader(a) == trees.leader(b)) continue;
      measured.push(measure(a, b));
      ++worker.measured;
    }
    while (!measured.empty()) {
      stop_.check_every(kCandidatesPerPoll, measured.size());
      take_shortest();
    }
    candidates.clear();
  }

  const simd::Kernels& kernels_ = simd::kernels();
  Stop& stop_;
  const Layer<T>& layer_;
  const int threads_;
  std::vector<Worker> workers_;
  Clusters clusters_;
  QuantisedRows rows_;
  const simd::Filter* filter_;
  std::vector<double> cores_;
  std::vector<int32_t> points_;  // one token of each group, in random order
};

}  // namespace

template <class T>
PointTree filtered_tree(const Layer<T>& layer, const Groups& groups, size_t min_samples,
                        int threads, Stop& stop) {
  return FilteredTree<T>(layer, threads, stop).build(groups, min_samples);
}

template PointTree filtered_tree(const Layer<float>&, const Groups&, size_t, int, Stop&);
template PointTree filtered_tree(const Layer<double>&, const Groups&, size_t, int, Stop&);

}  // namespace sl
