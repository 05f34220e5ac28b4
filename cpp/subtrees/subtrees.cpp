#include "subtrees/subtrees.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "subtrees/pattern_table.h"

namespace sl {
namespace {

// Families are culled to the best once they pass twice the number wanted, and this many more.
constexpr size_t kSpareFamilies = 4096;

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
        if (present_[node].count() >= mining.min_support) table = {{present_[node], 1, 1}};
        for (const Edge& edge : edges_[node]) table = times_(optional(edge), table, complete);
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

  std::vector<Pattern> best(size_t top, bool by_absence) {
    std::vector<Family> families;
    const auto keep_best = [&] {
      const auto end = families.begin() + std::min(top, families.size());
      std::partial_sort(families.begin(), end, families.end());
      families.erase(end, families.end());
    };
    for (int32_t root = 0; size_t(root) < tables_.size(); ++root) {
      for (const auto& entry : tables_[root]) {
        if (entry.size != mining_.size) continue;
        families.push_back(
            {by_absence ? entry.layers.absence() : 0, entry.layers.count(), root, entry.layers});
      }
      times_.charge(tables_[root].size());
      if (families.size() > 2 * top + kSpareFamilies) keep_best();
    }
    keep_best();

    top_ = top;
    for (const Family& family : families) {
      if (found_.size() == top) break;
      target_ = family.layers;
      branches_.clear();
      current_ = {{family.root}, {family.root}, {}};
      for (size_t layer = 0; layer < mining_.layers.size(); ++layer) {
        if (target_.has(layer)) current_.layers.push_back(int32_t(layer));
      }
      const Counts nothing = empty_pattern();
      extend({family.root, 0, &nothing, nullptr}, present_[family.root]);
    }
    return std::move(found_);
  }

 private:
  // Returns whether every edge runs forward.
  bool collect_edges() {
    size_t n = 0;
    for (Heads heads : mining_.layers) n = std::max(n, heads.size);
    edges_.resize(n);
    tables_.resize(n);
    present_.resize(n);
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

  Counts empty_pattern() const { return {{all_, 1, 0}}; }

  // The ways to use an edge: not at all, or with a pattern under its child. Only those that keep
  // the layers of target_, which is empty until the search begins.
  Counts optional(const Edge& edge) {
    Counts below = times_({{edge.layers, 1, 1}}, tables_[edge.child]);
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

  const Branches& branches_of(int32_t node) {
    auto [place, fresh] = branches_.try_emplace(node);
    Branches& branches = place->second;
    if (!fresh) return branches;
    for (const Edge& edge : edges_[node]) {
      if (!edge.layers.contains(target_)) continue;
      branches.edges.push_back(edge);
      branches.ways.push_back(optional(edge));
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
    size_t next_edge;
    const Counts* above;
    const Frame* parent;
  };

  bool completes(const Counts& ways, const Counts& after, const Layers& layers, int missing) {
    times_.charge(ways.size() * after.size());
    for (const auto& x : ways) {
      for (const auto& y : after) {
        if (x.size == 0 || x.size + y.size > missing) break;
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
      const Branches& branches = branches_of(frame->node);
      for (size_t e = frame->next_edge; e < branches.edges.size() && found_.size() < top_; ++e) {
        const Counts after = times_(branches.rest[e + 1], *frame->above);
        if (!completes(branches.ways[e], after, layers, missing)) continue;
        const Edge& edge = branches.edges[e];
        const Frame parent{frame->node, e + 1, frame->above, frame->parent};
        current_.nodes.push_back(edge.child);
        current_.heads.push_back(frame->node);
        extend({edge.child, 0, &after, &parent}, layers & edge.layers);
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

std::vector<Pattern> top_subtrees(const Mining& mining, size_t top, bool by_absence, Stop& stop) {
  return with_miner(mining, Goal::kSearch, 0, stop,
                    [&](auto&& miner) { return miner.best(top, by_absence); });
}

}  // namespace sl
