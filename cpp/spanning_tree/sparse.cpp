#include "spanning_tree/sparse.h"

#include <limits>

#include "spanning_tree/edge.h"
#include "support/disjoint_sets.h"

namespace sl {
namespace {

constexpr size_t kEdgesPerPoll = 1 << 18;
constexpr size_t kCheapEdgesPerNode = 2;
constexpr size_t kSampledCosts = 1024;
constexpr int32_t kNone = -1;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// An edge between two trees of the forest so far.
struct Link {
  double cost = kInfinity;
  int32_t place = kNone;
  int32_t a = 0, b = 0;
};

// About the cost up to which there are kCheapEdgesPerNode edges for each node.
double highest_cheap_cost(const EdgeList& edges) {
  const size_t wanted = kCheapEdgesPerNode * edges.nodes;
  if (edges.count <= wanted) return kInfinity;
  std::vector<double> sample;
  for (size_t e = 0; e < edges.count; e += edges.count / kSampledCosts + 1) {
    if (edges.heads[e] != edges.dependents[e]) sample.push_back(edges.scores[e]);
  }
  if (sample.empty()) return kInfinity;
  const auto quantile = sample.begin() + sample.size() * wanted / edges.count;
  std::nth_element(sample.begin(), quantile, sample.end());
  return *quantile;
}

class Boruvka {
 public:
  Boruvka(const EdgeList& edges, Ties ties, Stop& stop) : edges_(edges), ties_(ties), stop_(stop) {
    links_.reserve(edges.count);
  }

  // Grows the forest by those edges whose cost `is_wanted`. They cost more than any before them.
  template <class IsWanted>
  void add_edges(IsWanted is_wanted) {
    DisjointSets trees(edges_.nodes);
    for (int32_t e : forest) trees.join(edges_.heads[e], edges_.dependents[e]);
    std::vector<int32_t> tree_of(edges_.nodes);
    for (int32_t node = 0; size_t(node) < edges_.nodes; ++node) tree_of[node] = trees.leader(node);
    cheapest_.assign(edges_.nodes, {});
    for (size_t e = 0; e < edges_.count; ++e) {
      stop_.check_every(kEdgesPerPoll, e);
      if (!is_wanted(edges_.scores[e])) continue;
      keep({edges_.scores[e], int32_t(e), tree_of[edges_.heads[e]], tree_of[edges_.dependents[e]]});
    }
    while (count_ > 0) join_by_cheapest_links();
  }

  std::vector<int32_t> forest;

 private:
  bool wins_tie(int32_t place, int32_t rival) const {
    if (rival == kNone) return true;
    if (ties_ == Ties::kByNodes) {
      const Edge own(0, edges_.heads[place], edges_.dependents[place]);
      const Edge other(0, edges_.heads[rival], edges_.dependents[rival]);
      if (own < other || other < own) return own < other;
    }
    return place < rival;
  }

  void keep(Link link) {
    if (link.a == link.b) return;
    links_.data()[count_++] = link;
    for (int32_t tree : {link.a, link.b}) {
      Link& best = cheapest_[tree];
      if (link.cost > best.cost) continue;
      if (link.cost < best.cost || wins_tie(link.place, best.place)) best = link;
    }
  }

  void join_by_cheapest_links() {
    DisjointSets joined(cheapest_.size());
    for (const Link& link : cheapest_) {
      if (link.place != kNone && joined.join(link.a, link.b)) forest.push_back(link.place);
    }
    // The new trees are numbered densely, which keeps their table in the cache.
    std::vector<int32_t> number(cheapest_.size());
    int32_t trees = 0;
    for (int32_t tree = 0; size_t(tree) < cheapest_.size(); ++tree) {
      if (cheapest_[tree].place == kNone) continue;  // no link touches it
      const int32_t leader = joined.leader(tree);
      number[tree] = leader == tree ? trees++ : number[leader];
    }
    cheapest_.assign(trees, {});
    const size_t earlier_count = count_;
    count_ = 0;
    for (size_t e = 0; e < earlier_count; ++e) {
      stop_.check_every(kEdgesPerPoll, e);
      const Link& link = links_.data()[e];
      keep({link.cost, link.place, number[link.a], number[link.b]});
    }
  }

  const EdgeList& edges_;
  const Ties ties_;
  Stop& stop_;
  std::vector<Link> cheapest_;  // by tree
  Buffer<Link> links_;
  size_t count_ = 0;
};

}  // namespace

std::vector<int32_t> sparse_spanning_forest(const EdgeList& edges, Ties ties, Stop& stop) {
  const double limit = highest_cheap_cost(edges);
  Boruvka solver(edges, ties, stop);
  solver.add_edges([&](double cost) { return cost <= limit; });
  if (limit < kInfinity) solver.add_edges([&](double cost) { return cost > limit; });
  return std::move(solver.forest);
}

}  // namespace sl
