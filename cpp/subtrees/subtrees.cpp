#include "subtrees/subtrees.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <tuple>

#include "subtrees/pattern_table.h"

namespace sl {
namespace {

// Families are culled to the best once they pass twice the number wanted, and this many more.
constexpr size_t kSpareFamilies = 4096;

constexpr int kMaxSize = 32;
constexpr int kImpossible = kMaxSize + 1;

enum class Goal { kCount, kSearch };

template <size_t kWords>
class Miner {
  using Layers = LayerSet<kWords>;
  using Counts = Table<kWords>;

  struct Edge {
    int32_t child;
    Layers layers;
  };

  // The patterns that share a root and a set of layers.
  struct Family {
    int absence, support;
    int32_t root;
    Layers layers;
    bool operator<(const Family& other) const {
      const auto ours = std::make_tuple(-absence, -support, root);
      const auto theirs = std::make_tuple(-other.absence, -other.support, other.root);
      return ours != theirs ? ours < theirs : layers.precedes(other.layers);
    }
  };

 public:
  Miner(const Mining& mining, Goal goal, uint32_t modulus, Stop& stop)
      : mining_(mining), modulus_(modulus), times_(mining.size, mining.min_support, modulus, stop) {
    const bool forward = collect_edges();
    // In forward trees every child follows its head, so one backward pass completes the tables.
    // Otherwise each pass completes them for one more size.
    const int passes = forward ? 1 : mining.size;
    for (int pass = 0; pass < passes; ++pass) {
      size_t entries = 0;
      complete_ = 0;
      double* complete = goal == Goal::kCount ? &complete_ : nullptr;
      for (size_t node = edges_.size(); node-- > 0;) {
        Counts table;
        if (present_[node].count() >= mining.min_support) table = {{present_[node], 1, 1, 0}};
        for (const Edge& edge : edges_[node]) {
          table = times_(optional(edge, tables_[edge.child]), table, complete);
        }
        entries += table.size();
        if (entries > times_.kMaxEntries) times_.refuse();
        tables_[node] = std::move(table);
      }
    }
  }

  double count() const {
    double total = complete_;
    for (const Counts& table : tables_) {
      for (const auto& entry : table) {
        if (entry.size == mining_.size) total += entry.count;
      }
      if (modulus_) total = std::fmod(total, modulus_);
    }
    return total;
  }

  std::vector<Pattern> best(const Ranking& ranking) {
    for (const Family& family : best_families(ranking)) {
      if (found_.size() == ranking.top) break;
      target_ = family.layers;
      if (ranking.distinct) {
        take_distinct(family.root, ranking.top);
      } else {
        search(family.root, ranking.top);
      }
    }
    return std::move(found_);
  }

 private:
  std::vector<Family> best_families(const Ranking& ranking) {
    // Any number of families may turn out to hold no distinct pattern.
    const size_t top = ranking.distinct ? times_.kMaxEntries : ranking.top;
    std::vector<Family> families;
    const auto keep_best = [&] {
      const auto end = families.begin() + std::min(top, families.size());
      std::partial_sort(families.begin(), end, families.end());
      families.erase(end, families.end());
    };
    for (int32_t root = 0; size_t(root) < tables_.size(); ++root) {
      for (const auto& entry : tables_[root]) {
        if (entry.size != mining_.size) continue;
        const int absence = ranking.by_absence ? entry.layers.absence() : 0;
        families.push_back({absence, entry.layers.count(), root, entry.layers});
      }
      times_.charge(tables_[root].size());
      if (families.size() > 2 * top + kSpareFamilies) keep_best();
    }
    keep_best();
    return families;
  }

  // Adds the family's patterns in order, until `top` have been found in all.
  void search(int32_t root, size_t top) {
    top_ = top;
    branches_.clear();
    current_ = {{root}, {root}, {}};
    for (size_t layer = 0; layer < mining_.layers.size(); ++layer) {
      if (target_.has(layer)) current_.layers.push_back(int32_t(layer));
    }
    const Counts nothing = empty_pattern();
    extend({root, 0, 0, &nothing, nullptr}, present_[root]);
  }

  // Each pattern takes nodes, so the search starts again after it.
  void take_distinct(int32_t root, size_t top) {
    const int size = mining_.size;
    while (found_.size() < top && fewest_taken(root, size)[size] <= most_taken(size)) {
      const size_t before = found_.size();
      search(root, before + 1);
      if (found_.size() == before) return;
      for (int32_t node : found_.back().nodes) taken_[node] = 1;
      any_taken_ = true;
    }
  }

  // By size up to `room`, the fewest taken nodes in a pattern that the target layers all have.
  // That rules out most families without building a table.
  std::array<int, kMaxSize + 1> fewest_taken(int32_t root, int room) {
    std::array<int, kMaxSize + 1> fewest;
    fewest.fill(kImpossible);
    fewest[1] = taken_[root];
    if (room == 1) return fewest;
    times_.charge(edges_[root].size());
    for (const Edge& edge : edges_[root]) {
      if (!edge.layers.contains(target_)) continue;
      const auto below = fewest_taken(edge.child, room - 1);
      for (int size = room; size > 1; --size) {
        for (int part = 1; part < size && below[part] != kImpossible; ++part) {
          fewest[size] = std::min(fewest[size], fewest[size - part] + below[part]);
        }
      }
    }
    return fewest;
  }

  // Returns whether every edge runs forward.
  bool collect_edges() {
    size_t n = 0;
    for (Heads heads : mining_.layers) n = std::max(n, heads.size);
    edges_.resize(n);
    tables_.resize(n);
    present_.resize(n);
    taken_.resize(n);
    for (size_t layer = 0; layer < mining_.layers.size(); ++layer) all_.add(layer);
    bool forward = true;
    for (int32_t node = 0; size_t(node) < n; ++node) {
      std::map<int32_t, Layers> by_head;
      for (size_t layer = 0; layer < mining_.layers.size(); ++layer) {
        if (size_t(node) >= mining_.layers[layer].size) continue;
        present_[node].add(layer);
        by_head[mining_.layers[layer][node]].add(layer);
      }
      for (const auto& [head, layers] : by_head) {
        if (head == node || layers.count() < mining_.min_support) continue;
        edges_[head].push_back({node, layers});
        if (head > node) forward = false;
      }
      times_.charge(mining_.layers.size());
    }
    return forward;
  }

  Counts empty_pattern() const { return {{all_, 1, 0, 0}}; }

  // The ways to use an edge: not at all, or with a pattern under its child. Only those that keep
  // the layers of target_, which is empty until the search begins.
  Counts optional(const Edge& edge, const Counts& under_child) {
    Counts below = times_({{edge.layers, 1, 1, 0}}, under_child);
    Counts ways = empty_pattern();
    for (auto& entry : below) {
      --entry.size;  // the extra 1 in the product's size left room for the edge's head
      if (entry.layers.contains(target_)) ways.push_back(entry);
    }
    return ways;
  }

  // A node's edges within the target layers. rest[e] covers the choices from edge e on.
  struct Branches {
    std::vector<Edge> edges;
    std::vector<Counts> ways, rest;
  };

  // The patterns rooted at a node. Those of tables_ know nothing of taken nodes.
  Counts under(int32_t node, int depth) {
    return times_({{present_[node], 1, 1, taken_[node]}}, branches_of(node, depth).rest[0]);
  }

  // The edges within the target layers form a tree, so a node has one depth below the root.
  const Branches& branches_of(int32_t node, int depth) {
    auto [place, fresh] = branches_.try_emplace(node);
    Branches& branches = place->second;
    if (!fresh) return branches;
    for (const Edge& edge : edges_[node]) {
      if (!edge.layers.contains(target_) || depth + 1 == mining_.size) continue;
      branches.edges.push_back(edge);
      if (any_taken_) {
        branches.ways.push_back(optional(edge, under(edge.child, depth + 1)));
      } else {
        branches.ways.push_back(optional(edge, tables_[edge.child]));
      }
    }
    branches.rest.assign(branches.edges.size() + 1, empty_pattern());
    for (size_t e = branches.edges.size(); e-- > 0;) {
      branches.rest[e] = times_(branches.ways[e], branches.rest[e + 1]);
    }
    return branches;
  }

  // A node on the pattern's rightmost path. `above` covers what its ancestors may still add.
  struct Frame {
    int32_t node;
    int depth;
    size_t next_edge;
    const Counts* above;
    const Frame* parent;
  };

  bool completes(const Counts& ways, const Counts& after, const Layers& layers, int missing) {
    times_.charge(ways.size() * after.size());
    int may_take = most_taken(mining_.size);
    for (int32_t node : current_.nodes) may_take -= taken_[node];
    for (const auto& x : ways) {
      for (const auto& y : after) {
        if (x.size == 0 || x.size + y.size > missing) break;
        if (x.taken + y.taken > may_take) continue;
        if (x.size + y.size == missing && (layers & x.layers & y.layers) == target_) return true;
      }
    }
    return false;
  }

  // Recursion is as deep as the pattern is large.
  void extend(const Frame& deepest, const Layers& layers) {
    const int missing = mining_.size - int(current_.nodes.size());
    if (missing == 0) {
      found_.push_back(current_);
      return;
    }
    for (const Frame* frame = &deepest; frame; frame = frame->parent) {
      const Branches& branches = branches_of(frame->node, frame->depth);
      for (size_t e = frame->next_edge; e < branches.edges.size() && found_.size() < top_; ++e) {
        const Counts after = times_(branches.rest[e + 1], *frame->above);
        if (!completes(branches.ways[e], after, layers, missing)) continue;
        const Edge& edge = branches.edges[e];
        const Frame parent{frame->node, frame->depth, e + 1, frame->above, frame->parent};
        current_.nodes.push_back(edge.child);
        current_.heads.push_back(frame->node);
        extend({edge.child, frame->depth + 1, 0, &after, &parent}, layers & edge.layers);
        current_.nodes.pop_back();
        current_.heads.pop_back();
      }
    }
  }

  const Mining& mining_;
  const uint32_t modulus_;
  TableProduct<kWords> times_;
  Layers all_, target_;
  std::vector<Layers> present_;
  std::vector<std::vector<Edge>> edges_;  // by head, in order of child
  std::vector<Counts> tables_;
  std::vector<uint8_t> taken_;  // 1 for the nodes of the distinct patterns so far
  bool any_taken_ = false;
  std::map<int32_t, Branches> branches_;
  double complete_ = 0;  // the count of the patterns that the tables leave out
  size_t top_ = 0;
  Pattern current_;
  std::vector<Pattern> found_;
};

template <class Use>
auto with_miner(const Mining& mining, Goal goal, uint32_t modulus, Stop& stop, Use use) {
  if (mining.layers.size() <= kBitsPerWord) return use(Miner<1>(mining, goal, modulus, stop));
  if (mining.layers.size() <= 2 * kBitsPerWord) return use(Miner<2>(mining, goal, modulus, stop));
  if (mining.layers.size() <= 3 * kBitsPerWord) return use(Miner<3>(mining, goal, modulus, stop));
  return use(Miner<16>(mining, goal, modulus, stop));
}

}  // namespace

double count_subtrees(const Mining& mining, uint32_t modulus, Stop& stop) {
  return with_miner(mining, Goal::kCount, modulus, stop,
                    [](auto&& miner) { return miner.count(); });
}

std::vector<Pattern> top_subtrees(const Mining& mining, const Ranking& ranking, Stop& stop) {
  return with_miner(mining, Goal::kSearch, 0, stop,
                    [&](auto&& miner) { return miner.best(ranking); });
}

}  // namespace sl
