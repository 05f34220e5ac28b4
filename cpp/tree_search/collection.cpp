#include "tree_search/collection.h"

#include <deque>
#include <queue>
#include <tuple>

#include "support/parallel.h"
#include "tree_edit/unit_solver.h"

namespace sl {
namespace {

constexpr double kNanosecondsPerPair = 20;
constexpr size_t kPairsPerPoll = 64;

}  // namespace

Collection::Summary::Summary(const PreparedTree& tree, int32_t index)
    : size(int32_t(tree.size())), index(index) {
  for (int32_t node = 0; node < size; ++node) {
    // Labels are numbered as they first appear, so the frequent ones get counters of their own.
    uint8_t& count = counts[uint32_t(tree.tree().label(node)) % kCounters];
    if (count < UINT8_MAX) ++count;
  }
}

int64_t Collection::Summary::least_distance_to(const Summary& other) const {
  int32_t differences = 0;
  for (size_t k = 0; k < kCounters; ++k) differences += std::abs(counts[k] - other.counts[k]);
  const int32_t in_size = std::abs(size - other.size);
  return std::max(in_size, (differences + in_size + 1) / 2);
}

Collection::Collection(PreparedTrees trees) : trees_(std::move(trees)) {
  by_size_.reserve(trees_.size());
  for (size_t t = 0; t < trees_.size(); ++t) by_size_.emplace_back(*trees_[t], int32_t(t));
  std::stable_sort(by_size_.begin(), by_size_.end(),
                   [](const Summary& a, const Summary& b) { return a.size < b.size; });
}

// find(solver, summary of a query) returns that query's matches.
template <class Find>
std::vector<Match> Collection::for_each_query(const PreparedTrees& queries, int threads, Stop& stop,
                                              Find find) const {
  double nanoseconds = kNanosecondsPerPair * double(queries.size()) * double(trees_.size());
  for (const PreparedTree* query : queries) {
    nanoseconds += table_nanoseconds(query->size(), query->size());
  }
  threads = useful_threads(threads_with_room(queries, trees_, threads), nanoseconds);
  std::deque<UnitSolver> solvers;
  for (int worker = 0; worker < threads; ++worker) solvers.emplace_back(stop);
  std::vector<std::vector<Match>> by_query(queries.size());
  parallel_for(queries.size(), threads, stop, [&](size_t q, int worker) {
    by_query[q] = find(solvers[worker], Summary(*queries[q], int32_t(q)));
  });
  std::vector<Match> all;
  for (const auto& matches : by_query) all.insert(all.end(), matches.begin(), matches.end());
  return all;
}

std::vector<Match> Collection::join(const PreparedTrees& queries, int64_t first_own, int64_t cutoff,
                                    int threads, Stop& stop) const {
  return for_each_query(queries, threads, stop, [&](UnitSolver& solver, const Summary& query) {
    const int64_t first_index = first_own < 0 ? 0 : first_own + query.index + 1;
    // The first tree of at least this size that the query meets, or one that is larger.
    const auto first_of_size = [&](int64_t size) {
      return std::partition_point(by_size_.begin(), by_size_.end(), [&](const Summary& tree) {
        return tree.size < size || (tree.size == size && tree.index < first_index);
      });
    };
    std::vector<Match> matches;
    size_t verified = 0;
    auto tree = first_of_size(query.size - cutoff);
    while (tree != by_size_.end() && tree->size - query.size <= cutoff) {
      if (tree->index < first_index) {
        tree = first_of_size(tree->size);
        continue;
      }
      if (query.least_distance_to(*tree) <= cutoff) {
        stop.check_every(kPairsPerPoll, verified++);
        const int64_t found = solver.distance(*queries[query.index], *trees_[tree->index], cutoff);
        if (found <= cutoff) matches.push_back({query.index, tree->index, found});
      }
      ++tree;
    }
    std::sort(matches.begin(), matches.end(),
              [](const Match& a, const Match& b) { return a.tree < b.tree; });
    return matches;
  });
}

std::vector<Match> Collection::nearest(const PreparedTrees& queries, size_t count, int threads,
                                       Stop& stop) const {
  using Ranked = std::pair<int64_t, int32_t>;  // a distance or its bound, and a tree
  return for_each_query(queries, threads, stop, [&](UnitSolver& solver, const Summary& query) {
    std::vector<Ranked> bounds;
    bounds.reserve(by_size_.size());
    for (const Summary& tree : by_size_)
      bounds.emplace_back(query.least_distance_to(tree), tree.index);
    std::priority_queue<Ranked, std::vector<Ranked>, std::greater<>> waiting({}, std::move(bounds));
    std::priority_queue<Ranked> best;  // the farthest on top
    for (; !waiting.empty() && (best.size() < count || waiting.top() < best.top()); waiting.pop()) {
      stop.check_every(kPairsPerPoll, waiting.size());
      const int32_t tree = waiting.top().second;
      const int64_t cutoff = best.size() < count ? kNoCutoff : best.top().first;
      best.emplace(solver.distance(*queries[query.index], *trees_[tree], cutoff), tree);
      if (best.size() > count) best.pop();
    }
    std::vector<Match> matches(count);
    for (; !best.empty(); best.pop()) {
      matches[best.size() - 1] = {query.index, best.top().second, best.top().first};
    }
    return matches;
  });
}

}  // namespace sl
