#include "arborescence/sparse.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "arborescence/contraction.h"
#include "arborescence/heaps.h"

namespace sl {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int32_t kNone = -1;
// Past this magnitude scores are scaled down, so that a sum over all nodes stays finite.
constexpr double kHugeScore = 0x1p960;
constexpr double kScaleOfHugeScores = 0x1p-32;
constexpr size_t kStepsPerPoll = 1 << 14;

struct Arc {
  double score;
  int32_t head, edge;
};

// An edge of the list, with its reduced score.
struct Choice {
  Wide score;
  int32_t edge = kNone;

  bool exists() const { return edge != kNone; }
};

// An original node, or a contracted cycle. Cycles are numbered from n.
struct Node {
  Choice chosen, root;  // `root` is the best root edge
  int32_t leader;       // union-find link towards the outermost cycle
  int32_t cycle = kNone;
  int32_t heap = Heaps::kEmpty;  // its original nodes that have edges left
  Visit state = Visit::kNew;
};

class Solver : Contraction<Solver, Node> {
  friend Contraction;

 public:
  Solver(const EdgeList& edges, Rooting rooting, Stop& stop)
      : Contraction(rooting), edges_(edges), stop_(stop), n_(int32_t(edges.nodes)), heaps_(n_) {}

  double solve(int32_t* chosen) {
    group_edges();
    start_heaps();
    contract_cycles(0, n_);
    expand(chosen);
    double total = 0;
    for (int32_t v = 0; v < n_; ++v) {
      if (v != rooting_.root) total += edges_.scores[chosen[v]];
    }
    return total;
  }

 private:
  void poll() { stop_.check_every(kStepsPerPoll, steps_++); }

  bool is_read(size_t e) const {
    const int32_t v = edges_.dependents[e];
    const bool is_ignored = v == rooting_.root || (v == edges_.heads[e] && rooting_.root >= 0);
    return !is_ignored && edges_.scores[e] != -kInfinity;
  }

  // Validates the scores, and counts each node's edges. Returns the scale of the scores.
  double count_edges() {
    next_.assign(n_ + 1, 0);
    double largest = 0;
    for (size_t e = 0; e < edges_.count; ++e) {
      poll();
      if (!is_read(e)) continue;
      const int32_t v = edges_.dependents[e];
      const double score = edges_.scores[e];
      if (!(score < kInfinity)) throw invalid_score(0, edges_.heads[e], v, score);
      largest = std::max(largest, std::abs(score));
      if (edges_.heads[e] != root_of(v)) ++next_[v + 1];
    }
    return largest > kHugeScore ? kScaleOfHugeScores : 1;
  }

  // Node v gets the arcs from next_[v] up to end_[v], and its root edge apart from them.
  void group_edges() {
    const double scale = count_edges();
    nodes_.reserve(2 * size_t(n_));
    for (int32_t v = 0; v < n_; ++v) {
      next_[v + 1] += next_[v];
      nodes_.push_back({{}, {}, v});
    }
    end_ = next_;
    arcs_.resize(next_[n_]);
    for (int32_t e = 0; size_t(e) < edges_.count; ++e) {
      poll();
      if (!is_read(e)) continue;
      const int32_t v = edges_.dependents[e];
      const double score = edges_.scores[e] * scale;
      if (edges_.heads[e] != root_of(v)) {
        arcs_[end_[v]++] = {score, edges_.heads[e], e};
      } else if (!nodes_[v].root.exists() || nodes_[v].root.score.high < score) {
        nodes_[v].root = {{score}, e};
      }
    }
  }

  void start_heaps() {
    const auto is_better = [](const Arc& a, const Arc& b) {
      return std::tie(a.score, a.head, b.edge) > std::tie(b.score, b.head, a.edge);
    };
    for (int32_t v = 0; v < n_; ++v) {
      poll();
      if (v == rooting_.root) {
        nodes_[v].state = Visit::kDone;
      } else if (next_[v] < end_[v]) {
        std::sort(arcs_.begin() + next_[v], arcs_.begin() + end_[v], is_better);
        nodes_[v].heap = v;
        heaps_.key(v) = {arcs_[next_[v]].score};
      } else if (!nodes_[v].root.exists()) {
        throw no_incoming_edge(0, v);
      }
    }
  }

  // Drops the arcs that start inside the node, until the best one comes from outside.
  Choice best_edge(int32_t id) {
    int32_t& heap = nodes_[id].heap;
    while (heap != Heaps::kEmpty) {
      const int32_t v = heap;
      const Arc best = arcs_[next_[v]];
      while (next_[v] < end_[v] && outermost(arcs_[next_[v]].head) == id) {
        poll();
        ++next_[v];
      }
      const bool has_more = next_[v] < end_[v];
      if (has_more && arcs_[next_[v]].edge == best.edge) return {heaps_.key(v), best.edge};
      heap = heaps_.split_off(v);
      if (has_more) {
        heaps_.key(v) = heaps_.key(v) + Wide::sum(arcs_[next_[v]].score, -best.score);
        heap = heaps_.merge(heap, v);
      }
    }
    return {};
  }

  bool root_edge_is_best(int32_t id) const {
    const Node& node = nodes_[id];
    if (!node.root.exists() || node.root.score < node.chosen.score) return false;
    const bool wins_a_tie = id < n_ && root_of(id) > edges_.heads[node.chosen.edge];
    return node.chosen.score < node.root.score || wins_a_tie;
  }

  bool choose_edge(int32_t id) {
    poll();
    nodes_[id].chosen = best_edge(id);
    return nodes_[id].chosen.exists();
  }

  int32_t source_of(int32_t id) const { return edges_.heads[nodes_[id].chosen.edge]; }

  bool take_root_edge(int32_t id) {
    nodes_[id].chosen = nodes_[id].root;
    return nodes_[id].root.exists();
  }

  void leave_path(int32_t) {}

  // Replaces the path's end, back to `from`, by one node.
  int32_t contract(int32_t from) {
    const auto id = int32_t(nodes_.size());
    Node cycle{{}, {}, id};
    int32_t last;
    do {
      last = path_.back();
      path_.pop_back();
      Node& member = nodes_[last];
      member.cycle = id;
      member.leader = id;
      const Wide root_score = member.root.score - member.chosen.score;
      if (member.root.exists() && (!cycle.root.exists() || cycle.root.score < root_score)) {
        cycle.root = {root_score, member.root.edge};
      }
      heaps_.key(member.heap) = {};  // its chosen edge is still on top, and reduces to zero
      cycle.heap = heaps_.merge(cycle.heap, member.heap);
    } while (last != from);
    nodes_.push_back(cycle);
    return id;
  }

  // An edge into a cycle displaces the chosen edges of the nodes that contain its arrival.
  void expand(int32_t* chosen) {
    std::vector<bool> displaced(nodes_.size());
    for (auto id = int32_t(nodes_.size()); id-- > 0;) {
      if (id == rooting_.root) chosen[id] = kNone;
      if (id == rooting_.root || displaced[id]) continue;
      const int32_t edge = nodes_[id].chosen.edge;
      const int32_t v = edges_.dependents[edge];
      chosen[v] = edge;
      for (int32_t inner = v; inner != id; inner = nodes_[inner].cycle) displaced[inner] = true;
    }
  }

  const EdgeList& edges_;
  Stop& stop_;
  const int32_t n_;
  Heaps heaps_;
  std::vector<Arc> arcs_;
  std::vector<int32_t> next_, end_;
  size_t steps_ = 0;
};

}  // namespace

double max_sparse_arborescence(const EdgeList& edges, Rooting rooting, int32_t* chosen,
                               Stop& stop) {
  return Solver(edges, rooting, stop).solve(chosen);
}

}  // namespace sl
