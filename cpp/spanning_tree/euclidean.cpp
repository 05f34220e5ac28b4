#include "spanning_tree/euclidean.h"

#include <queue>
#include <random>

#include "forward_tree/groups.h"
#include "forward_tree/quantised_rows.h"
#include "spanning_tree/edge.h"
#include "support/disjoint_sets.h"

namespace sl {
namespace {

using simd::Hit;
using simd::kPanel;

constexpr size_t kPointsPerSampled = 8;
constexpr size_t kFewPoints = 12;  // all their pairs are measured
// The threads hold about this many candidates for each point, before they settle some.
constexpr size_t kCandidatesPerPoint = 128;
constexpr size_t kCandidatesPerPoll = 1024;

// Two tokens that the filter could not rule out, and its lower bound on their distance.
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

// Builds one layer's tree at a time, and keeps its buffers for the next.
template <class T>
class EuclideanBuilder {
 public:
  EuclideanBuilder(const simd::Kernels& kernels, Stop& stop)
      : kernels_(kernels), stop_(stop), layer_(kernels) {}

  void build(const States& states, size_t index, size_t tokens, int32_t* heads, double* distances,
             int threads) {
    layer_.read(states, index, tokens, threads, stop_);
    groups_.build(layer_, stop_);
    threads_ = threads;
    workers_.resize(threads);
    filter_ = can_use_int8(kernels_, states.width) ? &kernels_.int8 : &kernels_.int16;
    // The order decides only how long this takes.
    points_.assign(groups_.firsts().begin(), groups_.firsts().end());
    std::shuffle(points_.begin(), points_.end(), std::minstd_rand());
    std::vector<Edge> tree = tree_of_first(points_.size());

    // By the tie rule, each repeat hangs from the first of its copies.
    groups_.chain_repeats(heads);
    for (int32_t token = 0; size_t(token) < tokens; ++token) {
      if (heads[token] < 0) continue;
      if (heads[heads[token]] >= 0) heads[token] = heads[heads[token]];
      tree.emplace_back(0, heads[token], token);
    }
    root_forest(tree, tokens, heads, distances);
    for (size_t token = 0; token < tokens; ++token) {
      distances[token] = layer_.distance_from(distances[token]);
    }
  }

 private:
  struct Worker {
    Buffer<char> packed;
    Buffer<Hit> hits;
    std::vector<Candidate> candidates;
    std::vector<Edge> forest;  // of the candidates that it has settled
    size_t measured = 0;
  };

  Edge measure(int32_t a, int32_t b) const { return Edge(layer_.squared_distance(a, b), a, b); }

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
    const double products = double(count) * count * layer_.width();
    const int threads = useful_threads(threads_, kNanosecondsPerProduct * products);
    hang_from_sample(sampled, count, rough, threads);
    return best_within(Linkage(std::move(rough), layer_.tokens()), threads);
  }

  // Adds an edge to a near one of the `sampled` first points for each other point.
  void hang_from_sample(size_t sampled, size_t count, std::vector<Edge>& tree, int threads) {
    rows_.fill(layer_, {points_.data(), count}, *filter_, threads, stop_);
    tree.resize(count - 1, Edge(0, 0, 0));
    parallel_for(runs_of(count - sampled, kPanel), threads, stop_, [&](size_t task, int thread) {
      Worker& worker = workers_[thread];
      simd::Panel panel =
          rows_.panel(sampled + task * kPanel, QuantisedRows::kNoBound, worker.packed);
      Hit* hits = worker.hits.reserve(kHitsPerScan);
      std::vector<Hit> nearest(kPanel, {0, 0, QuantisedRows::kNoBound});
      for (size_t begin = 0; begin < sampled; begin += kKeysPerScan) {
        stop_.check();
        const size_t found =
            rows_.scan(panel, begin, std::min(begin + kKeysPerScan, sampled), hits);
        for (const Hit& hit : Span<Hit>{hits, found}) {
          if (hit.lower < nearest[hit.lane].lower) nearest[hit.lane] = hit;
        }
      }
      for (size_t lane = 0; lane < panel.count; ++lane) {
        const size_t point = panel.first + lane;
        tree[point - 1] = measure(points_[point], points_[nearest[lane].key]);
      }
    });
  }

  // The minimum spanning tree, from the pairs that are no farther apart than the linkage joins
  // them.
  std::vector<Edge> best_within(const Linkage& linkage, int threads) {
    const size_t count = linkage.order.size();
    rows_.fill(layer_, {linkage.order.data(), count}, *filter_, threads, stop_);
    std::vector<float> gaps;
    for (double cost : linkage.costs) gaps.push_back(rows_.bound_for(cost));
    const size_t most_candidates = count * std::max<size_t>(kCandidatesPerPoint / threads, 4);
    const size_t panels = runs_of(count, kPanel);
    parallel_for(panels, threads, stop_, [&](size_t task, int thread) {
      Worker& worker = workers_[thread];
      simd::Panel panel = rows_.panel((panels - 1 - task) * kPanel, 0, worker.packed);
      Hit* hits = worker.hits.reserve(kHitsPerScan);
      for (size_t end = panel.first + panel.count - 1; end > 0;) {
        stop_.check();
        const size_t begin = end - std::min(end, kKeysPerScan);
        for (const Hit& hit : Span<Hit>{hits, rows_.scan(panel, begin, end, hits, gaps.data())}) {
          worker.candidates.push_back(
              {hit.lower, linkage.order[panel.first + hit.lane], linkage.order[hit.key]});
        }
        if (worker.candidates.size() > most_candidates) settle(worker);
        end = begin;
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
    if (count < points_.size() && all.measured * kCostOfExactDistance >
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

  const simd::Kernels& kernels_;
  Stop& stop_;
  Layer<T> layer_;
  Groups groups_;
  QuantisedRows rows_;
  const simd::Filter* filter_ = nullptr;
  int threads_ = 1;
  std::vector<int32_t> points_;  // one token of each group, in random order
  std::vector<Worker> workers_;
};

}  // namespace

void euclidean_trees(const States& states, const int64_t* lengths, int32_t* heads,
                     double* distances, int threads, Stop& stop) {
  const auto build = states.dtype == Dtype::kFloat64 ? build_each_layer<EuclideanBuilder<double>>
                                                     : build_each_layer<EuclideanBuilder<float>>;
  build(states, lengths, heads, distances, threads, stop);
}

}  // namespace sl
