#include "spanning_tree/kd_boruvka.h"

#include <limits>

#include "spanning_tree/kd_tree.h"
#include "support/disjoint_sets.h"

namespace sl {
namespace {

using simd::kLeafPoints;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int32_t kNone = -1;
constexpr size_t kLeavesPerTask = 16;
constexpr double kNanosecondsPerPoint = 30;
// A name is a token and then a place, each of this many bits. So names rank as their tokens do.
constexpr int kPlaceBits = 26;

class KdBoruvka {
 public:
  KdBoruvka(KdTree tree, const Groups& groups, int threads, Stop& stop)
      : tree_(std::move(tree)),
        count_(tree_.points.size()),
        threads_(threads),
        stop_(stop),
        least_(count_),
        partners_(count_, kNone),
        best_(count_),
        bounds_(count_) {
    const size_t padded = tree_.leaves() * kLeafPoints;
    for (auto* list : {&copies_, &cores_, &components_, &names_}) list->resize(padded);
    for (size_t place = 0; place < count_; ++place) {
      copies_[place] = double(groups.members(tree_.points[place]).size);
      names_[place] = double(uint64_t(groups.first(tree_.points[place])) << kPlaceBits | place);
    }
    view_ = {tree_.nodes.data(),
             tree_.boxes.data(),
             tree_.coordinates.data(),
             copies_.data(),
             cores_.data(),
             components_.data(),
             names_.data(),
             count_,
             tree_.width};
  }

  bool beats_the_filter() const {
    // Times for each point, fitted on Gaussian points. A term is one column of one distance in the
    // search for the nearest point, and its time covers all the rounds.
    constexpr double kOwnNanoseconds = 1000;
    constexpr double kNanosecondsPerTerm = 0.5;
    constexpr double kFilterNanoseconds = 2500;
    constexpr double kFilterNanosecondsPerOther = 0.22;
    constexpr size_t kTriedLeaves = 24;
    double measured = 0;
    double points = 0;
    for (size_t leaf = 0; leaf < tree_.leaves(); leaf += 1 + tree_.leaves() / kTriedLeaves) {
      stop_.check();
      double nearest[2 * kLeafPoints];
      measured += double(ops_.nearest(view_, leaf, 2, nearest));
      points += kLeafPoints;
    }
    const double terms = measured / points * double(tree_.width);
    return kOwnNanoseconds + terms * kNanosecondsPerTerm <
           kFilterNanoseconds + kFilterNanosecondsPerOther * double(count_);
  }

  PointTree solve(size_t tokens, size_t min_samples) {
    PointTree found{{}, std::vector<double>(tokens)};
    if (min_samples > 1) {
      find_cores(min_samples);
      for (size_t place = 0; place < count_; ++place) found.cores[token_at(place)] = cores_[place];
    }
    found.edges.reserve(tokens);
    DisjointSets sets(count_);
    while (found.edges.size() + 1 < count_) {
      label_components(sets);
      for_each_leaf([&](size_t leaf) { search(leaf); });
      for (size_t place = 0; place < count_; ++place) offer(int32_t(place));
      for (size_t leader = 0; leader < count_; ++leader) {
        const int32_t from = best_[leader];
        if (from != kNone && sets.join(from, partners_[from])) found.edges.push_back(edge_of(from));
      }
    }
    return found;
  }

 private:
  int32_t token_at(size_t place) const { return int32_t(int64_t(names_[place]) >> kPlaceBits); }
  size_t component_at(size_t place) const { return size_t(int64_t(components_[place])); }
  Edge edge_of(int32_t place) const {
    return {least_[place], token_at(place), token_at(partners_[place])};
  }

  template <class Body>
  void for_each_leaf(Body body) {
    parallel_for(runs_of(tree_.leaves(), kLeavesPerTask), threads_, stop_, [&](size_t task, int) {
      const size_t end = std::min(tree_.leaves(), (task + 1) * kLeavesPerTask);
      for (size_t leaf = task * kLeavesPerTask; leaf < end; ++leaf) body(leaf);
    });
  }

  // Sets a field of each node to its points' `values`, as `combine` sums those up.
  template <class Combine>
  void sum_up(double simd::KdNode::* field, const std::vector<double>& values, Combine combine) {
    std::vector<simd::KdNode>& nodes = tree_.nodes;
    for (size_t at = nodes.size(); at-- > 0;) {
      if (nodes[at].right != 0) {
        nodes[at].*field = combine(nodes[at + 1].*field, nodes[nodes[at].right].*field);
        continue;
      }
      const double* first = values.data() + nodes[at].first_leaf * kLeafPoints;
      const double* end = std::min(first + kLeafPoints, values.data() + count_);
      nodes[at].*field = std::accumulate(first, end, *first, combine);
    }
  }

  void find_cores(size_t k) {
    for_each_leaf([&](size_t leaf) {
      std::vector<double> nearest(k * kLeafPoints);
      ops_.nearest(view_, leaf, k, nearest.data());
      std::copy(nearest.end() - kLeafPoints, nearest.end(), cores_.begin() + leaf * kLeafPoints);
    });
    std::copy_n(cores_.begin(), count_, least_.begin());
    sum_up(&simd::KdNode::least_core, cores_, [](double a, double b) { return std::min(a, b); });
  }

  // Also bounds each component by the edges from earlier rounds that still leave it.
  void label_components(DisjointSets& sets) {
    for (size_t place = 0; place < count_; ++place) {
      components_[place] = sets.leader(int32_t(place));
      best_[place] = kNone;
      bounds_[place].store(kInfinity, std::memory_order_relaxed);
    }
    sum_up(&simd::KdNode::component, components_,
           [](double a, double b) { return a == b ? a : kNone; });
    for (size_t place = 0; place < count_; ++place) {
      if (partners_[place] == kNone) continue;
      if (components_[partners_[place]] == components_[place]) {
        partners_[place] = kNone;
      } else {
        lower_bound_of(place);
      }
    }
  }

  // Threads may overwrite each other's bounds. Each is the cost of an edge, and so stays valid.
  void lower_bound_of(size_t place) {
    std::atomic<double>& bound = bounds_[component_at(place)];
    bound.store(std::min(bound.load(std::memory_order_relaxed), least_[place]),
                std::memory_order_relaxed);
  }

  void search(size_t leaf) {
    constexpr double kSkipped = -1;
    const size_t first = leaf * kLeafPoints;
    const size_t count = std::min(kLeafPoints, count_ - first);
    double costs[kLeafPoints], names[kLeafPoints];
    std::fill_n(costs, kLeafPoints, kSkipped);
    bool is_wanted = false;
    for (size_t lane = 0; lane < count; ++lane) {
      const double bound = bounds_[component_at(first + lane)].load(std::memory_order_relaxed);
      const bool may_improve = (partners_[first + lane] == kNone) & (least_[first + lane] <= bound);
      costs[lane] = may_improve ? bound : kSkipped;
      is_wanted |= may_improve;
    }
    if (!is_wanted) return;
    ops_.cheapest_edges(view_, leaf, costs, names);
    for (size_t lane = 0; lane < count; ++lane) {
      least_[first + lane] = std::max(least_[first + lane], costs[lane]);
      if (names[lane] == kInfinity) continue;
      partners_[first + lane] = int32_t(int64_t(names[lane]) & ((1 << kPlaceBits) - 1));
      lower_bound_of(first + lane);
    }
  }

  void offer(int32_t place) {
    const size_t component = component_at(place);
    const bool may_be_best = (partners_[place] != kNone) &
                             (least_[place] <= bounds_[component].load(std::memory_order_relaxed));
    if (!may_be_best) return;
    int32_t& best = best_[component];
    if (best == kNone || edge_of(place) < edge_of(best)) best = place;
  }

  const simd::KdOps& ops_ = simd::kernels().kd;
  KdTree tree_;
  const size_t count_;
  const int threads_;
  Stop& stop_;
  simd::KdView view_;
  std::vector<double> copies_, cores_, components_, names_;
  // By place: the cost of its cheapest edge to another component, and that edge's other end. Where
  // that is not known, a lower bound and kNone.
  std::vector<double> least_;
  std::vector<int32_t> partners_;
  // By component: the place with its cheapest edge, and the cost of some edge.
  std::vector<int32_t> best_;
  std::vector<std::atomic<double>> bounds_;
};

}  // namespace

template <class T>
std::optional<PointTree> kd_boruvka(const Layer<T>& layer, const Groups& groups, size_t min_samples,
                                    int threads, Stop& stop) {
  // Keeping the k nearest in order takes k^2 steps for each point.
  constexpr size_t kFewNeighbours = 500;
  const bool has_many_neighbours =
      min_samples * min_samples > kFewNeighbours * kFewNeighbours + groups.size();
  if (layer.width() > simd::kWidestKdTree || has_many_neighbours) return {};
  threads = useful_threads(threads, kNanosecondsPerPoint * double(groups.size() * layer.width()));
  const auto build = [&] {
    std::vector<double> rows;
    rows.reserve(groups.size() * layer.width());
    for (const int32_t token : groups.firsts()) {
      for (size_t k = 0; k < layer.width(); ++k)
        rows.push_back(layer.row(token)[k] * layer.exact_scale());
    }
    return KdTree(rows, layer.width(), threads, stop);
  };
  KdBoruvka solver(build(), groups, threads, stop);
  if (!solver.beats_the_filter()) return {};
  return solver.solve(layer.tokens(), min_samples);
}

template std::optional<PointTree> kd_boruvka(const Layer<float>&, const Groups&, size_t, int,
                                             Stop&);
template std::optional<PointTree> kd_boruvka(const Layer<double>&, const Groups&, size_t, int,
                                             Stop&);

}  // namespace sl
