#include "arborescence/arborescence.h"

#include <cmath>
#include <limits>

#include "arborescence/contraction.h"
#include "arborescence/incoming.h"
#include "simd/dispatch.h"
#include "support/heads.h"
#include "support/parallel.h"

namespace sl {
namespace {

constexpr double kNoEdge = -std::numeric_limits<double>::infinity();
// Marks, in a contracted node's row, the sources that are inside it. A maximum carries it along.
constexpr double kInside = std::numeric_limits<double>::infinity();
constexpr int32_t kRoot = -1;
constexpr int32_t kNone = -1;
// Above this, scores are halved: a huge score minus a hugely negative mask must stay finite.
constexpr double kHugeScore = 0x1p960;
constexpr size_t kUsualRows = 8;
constexpr int32_t kRowsAtOnce = 8;
// How often to poll for Ctrl-C.
constexpr int32_t kRowsPerPoll = 256;
constexpr int32_t kMergesPerPoll = 64;
constexpr size_t kNodesWorthAPoll = 1024;

// An original node, or a contracted cycle. Cycles are numbered from n.
struct Node {
  double score;       // reduced score of the chosen incoming edge
  double root_score;  // reduced score of the best root edge
  int32_t source;     // the original node that the chosen edge leaves, or kRoot
  int32_t leader;     // union-find link towards the outermost cycle
  int32_t cycle = kNone;
  int32_t first = 0;  // of a cycle's members
  int32_t count = 0;
  Visit state = Visit::kNew;
  double* row = nullptr;  // a cycle's reduced incoming scores, by source
};

template <class T>
class Solver : Contraction<Solver<T>, Node> {
  using Base = Contraction<Solver<T>, Node>;
  friend Base;
  using Base::nodes_, Base::path_, Base::root_of, Base::rooting_;

 public:
  Solver(const Graphs<T>& graphs, Rooting rooting, Stop& stop)
      : Base(rooting),
        graphs_(graphs),
        stop_(stop),
        ops_(simd::variant_for<T>(simd::kernels().scores32, simd::kernels().scores64)),
        merged_ops_(simd::kernels().scores64) {
    // On a sentence, growing these step by step would take longer than solving it.
    nodes_.reserve(2 * graphs.nodes);
    for (auto* list : {&path_, &members_, &inner_}) list->reserve(2 * graphs.nodes);
    rows_.reserve(kUsualRows);
    spare_rows_.reserve(kUsualRows);
  }

  double solve(size_t graph, int32_t n, int32_t* heads) {
    std::fill(heads, heads + graphs_.nodes, -1);
    if (n == 0) return 0;
    graph_ = graph;
    n_ = n;
    incoming_.reset(graphs_, graph, n);
    find_best_edges();
    if (!best_edges_form_a_tree(heads)) {
      members_.clear();
      this->contract_cycles(graph, n);
      expand(heads);
    }
    double total = 0;
    for (int32_t v = 0; v < n; ++v) {
      if (v != rooting_.root) total += incoming_.score(heads[v], v);
    }
    return total;
  }

 private:
  // The one pass over the whole matrix, which also validates it.
  void find_best_edges() {
    const bool by_rows = incoming_.rows_are_dependents();
    bool invalid = false;
    if (!by_rows) {
      best_.assign(n_, T(kNoEdge));
      best_heads_.assign(n_, 0);
      for (int32_t head = 0, passes = 0; head < n_;) {
        stop_.check_every(kRowsPerPoll / kRowsAtOnce, passes++);
        if (head == rooting_.root) ++head;
        const int32_t end = std::min(head + kRowsAtOnce, head < rooting_.root ? rooting_.root : n_);
        if (head == end) break;
        invalid |= ops_.update_columns(incoming_.outgoing(head), graphs_.head_stride, end - head,
                                       n_, {head, rooting_.root}, best_.data(), best_heads_.data());
        head = end;
      }
    }
    nodes_.clear();
    double highest = 0;
    for (int32_t v = 0; v < n_; ++v) {
      stop_.check_every(kRowsPerPoll, v);
      if (v == rooting_.root) {
        nodes_.push_back({kNoEdge, 0, kRoot, v});
        nodes_.back().state = Visit::kDone;
        continue;
      }
      const simd::BestEdge edge = by_rows
                                      ? ops_.best_in_row(incoming_.of(v), n_, {v, rooting_.root})
                                      : simd::BestEdge{best_[v], int32_t(best_heads_[v]), false};
      const double root_score = incoming_.score(root_of(v), v);
      invalid |= edge.invalid || !(root_score < kInside);
      highest = std::max({highest, edge.score, root_score});
      nodes_.push_back({edge.score, root_score, edge.head, v});
    }
    if (invalid) refuse_invalid_score();
    scale_ = highest > kHugeScore ? 0.5 : 1;
    for (int32_t v = 0; v < n_; ++v) {
      nodes_[v].score *= scale_;
      nodes_[v].root_score *= scale_;
      if (nodes_[v].score == kNoEdge && nodes_[v].root_score == kNoEdge) {
        throw no_incoming_edge(graph_, v);
      }
    }
  }

  void refuse_invalid_score() {
    for (int32_t head = 0; head < n_; ++head) {
      stop_.check();
      for (int32_t v = 0; v < n_; ++v) {
        const bool ignored = v == rooting_.root || (v == head && rooting_.root >= 0);
        const double score = incoming_.score(head, v);
        if (ignored || score < kInside) continue;
        throw invalid_score(graph_, head, v, score);
      }
    }
  }

  bool root_edge_is_best(int32_t id) const {
    const Node& node = nodes_[id];
    return node.root_score > node.score ||
           (node.root_score == node.score && id < n_ && root_of(id) > node.source);
  }

  // A trained parser's best heads are usually a tree already (Stanojevic and Cohen 2021).
  bool best_edges_form_a_tree(int32_t* heads) const {
    int32_t root_edges = 0;
    for (int32_t v = 0; v < n_; ++v) {
      const bool rooted = root_edge_is_best(v);
      heads[v] = rooted ? root_of(v) : nodes_[v].source;
      if (rooted && v != rooting_.root) ++root_edges;
    }
    return (!rooting_.single || root_edges <= 1) && find_cycle({heads, size_t(n_)}) < 0;
  }

  // Every node's best edge is found when the node is made.
  bool choose_edge(int32_t id) const { return nodes_[id].score != kNoEdge; }
  int32_t source_of(int32_t id) const { return nodes_[id].source; }

  bool take_root_edge(int32_t id) {
    nodes_[id].source = kRoot;
    return nodes_[id].root_score != kNoEdge;
  }

  void leave_path(int32_t id) {
    if (nodes_[id].row) spare_rows_.push_back(nodes_[id].row);
  }

  double* empty_row() {
    if (spare_rows_.empty()) spare_rows_.push_back(rows_.emplace_back().reserve(graphs_.nodes));
    double* row = spare_rows_.back();
    spare_rows_.pop_back();
    std::fill(row, row + n_, kNoEdge);
    return row;
  }

  // Replaces the path's end, back to `from`, by one node, and finds that node's best edge.
  int32_t contract(int32_t from) {
    const auto id = int32_t(nodes_.size());
    Node cycle{0, kNoEdge, 0, id};
    cycle.first = int32_t(members_.size());
    double offset = 0;  // still to be subtracted from a row taken over from a member
    do {
      members_.push_back(path_.back());
      Node& member = nodes_[path_.back()];
      path_.pop_back();
      member.cycle = id;
      member.leader = id;
      cycle.root_score = std::max(cycle.root_score, member.root_score - member.score);
      if (member.row && !cycle.row) {
        cycle.row = member.row;
        offset = member.score;
      }
      ++cycle.count;
    } while (members_.back() != from);
    if (!cycle.row) cycle.row = empty_row();

    for (int32_t m = cycle.first; m < cycle.first + cycle.count; ++m) {
      stop_.check_every(kMergesPerPoll, m);
      const int32_t v = members_[m];
      const Node& member = nodes_[v];
      if (member.row == cycle.row) continue;
      if (member.row) {
        merged_ops_.absorb(cycle.row, offset, member.row, 1, member.score, n_);
        spare_rows_.push_back(member.row);
      } else {
        ops_.absorb(cycle.row, offset, incoming_.of(v), scale_, member.score, n_);
        cycle.row[v] = kInside;
      }
      offset = 0;
    }
    const simd::BestEdge edge = merged_ops_.best_in_row(cycle.row, n_, {rooting_.root, kNone});
    cycle.score = edge.score;
    cycle.source = edge.head;
    nodes_.push_back(cycle);
    return id;
  }

  // The original node at which `id`'s chosen edge arrives. Repeating the reductions for this one
  // source costs less than tracking the arrival of every source through every merge.
  int32_t arrival(int32_t id) {
    const int32_t source = nodes_[id].source;
    inner_.assign(1, id);
    for (size_t at = 0; at < inner_.size(); ++at) {
      const Node& node = nodes_[inner_[at]];
      for (int32_t m = 0; m < node.count; ++m) inner_.push_back(members_[node.first + m]);
      arrivals_[inner_[at]] = {kNoEdge, kNone};
    }
    for (size_t at = inner_.size(); at-- > 1;) {
      const int32_t v = inner_[at];
      if (v < n_) {
        const int32_t head = source == kRoot ? root_of(v) : source;
        arrivals_[v] = {incoming_.score(head, v) * scale_, v};
      }
      const auto [score, node] = arrivals_[v];
      auto& outer = arrivals_[nodes_[v].cycle];
      outer = std::max(outer, {score - nodes_[v].score, node});
    }
    if (inner_.size() > kNodesWorthAPoll) stop_.check();
    return arrivals_[id].second;
  }

  // An edge into a cycle displaces the chosen edges of the nodes that contain its arrival. The
  // other members keep theirs. Cycles are numbered after their members, so count down.
  void expand(int32_t* heads) {
    arrivals_.resize(nodes_.size());
    displaced_.assign(nodes_.size(), false);
    for (auto id = int32_t(nodes_.size()); id-- > 0;) {
      if (displaced_[id]) continue;
      const int32_t v = id < n_ ? id : arrival(id);
      heads[v] = nodes_[id].source == kRoot ? root_of(v) : nodes_[id].source;
      for (int32_t inner = v; inner != id; inner = nodes_[inner].cycle) displaced_[inner] = true;
    }
  }

  const Graphs<T>& graphs_;
  Stop& stop_;
  const simd::ScoreOps<T>& ops_;
  const simd::ScoreOps<double>& merged_ops_;
  size_t graph_ = 0;
  int32_t n_ = 0;
  double scale_ = 1;
  Incoming<T> incoming_;
  std::vector<T> best_, best_heads_;
  std::vector<int32_t> members_, inner_;
  std::vector<std::pair<double, int32_t>> arrivals_;  // the best reduced score, and its node
  std::vector<char> displaced_;
  std::vector<Buffer<double>> rows_;
  std::vector<double*> spare_rows_;
};

}  // namespace

template <class T>
void max_arborescences(const Graphs<T>& graphs, const int64_t* lengths, Rooting rooting,
                       int32_t* heads, double* totals, int threads, Stop& stop) {
  const auto make = [&] { return Solver<T>(graphs, rooting, stop); };
  solve_each_graph(graphs, lengths, one_pass_nanoseconds(graphs.nodes), make, heads, totals,
                   threads, stop);
}

template void max_arborescences(const Graphs<float>&, const int64_t*, Rooting, int32_t*, double*,
                                int, Stop&);
template void max_arborescences(const Graphs<double>&, const int64_t*, Rooting, int32_t*, double*,
                                int, Stop&);

}  // namespace sl
