#include "tree_search/collection.h"

#include <deque>
#include <queue>
#include <tuple>
#include <unordered_map>

#include "support/parallel.h"
#include "tree_edit/unit_solver.h"

namespace sl {
namespace {

constexpr double kNanosecondsPerPair = 20;
constexpr size_t kPairsPerPoll = 64;
// How many summaries can be compared in the time that one candidate from the index takes.
constexpr size_t kSummariesPerCandidate = 3;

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

struct Collection::Worker {
  Worker(const LabelIndex& index, Stop& stop) : solver(stop), labels(index) {}
  UnitSolver solver;
  LabelIndex::Query labels;
  std::vector<uint32_t> candidates;  // ranks
};

std::vector<Collection::Summary> Collection::summarise(const PreparedTrees& trees) {
  std::vector<std::pair<size_t, int32_t>> order;
  for (const PreparedTree* tree : trees) order.emplace_back(tree->size(), int32_t(order.size()));
  std::sort(order.begin(), order.end());
  std::vector<Summary> summaries;
  summaries.reserve(trees.size());
  for (const auto& [size, index] : order) summaries.emplace_back(*trees[index], index);
  return summaries;
}

PreparedTrees Collection::by_rank() const {
  PreparedTrees trees;
  for (const Summary& summary : summaries_) trees.push_back(trees_[summary.index]);
  return trees;
}

Collection::Collection(PreparedTrees trees, Stop& stop)
    : trees_(std::move(trees)), summaries_(summarise(trees_)), labels_(by_rank(), stop) {}

// That of the first tree of this size and at least this index, or of the first larger one.
uint32_t Collection::first_rank(int64_t size, int64_t index) const {
  const auto is_before = [&](const Summary& tree) {
    return tree.size < size || (tree.size == size && tree.index < index);
  };
  return uint32_t(std::partition_point(summaries_.begin(), summaries_.end(), is_before) -
                  summaries_.begin());
}

// find(worker, summary of a query) returns that query's matches.
template <class Find>
std::vector<Match> Collection::for_each_query(const PreparedTrees& queries, int threads, Stop& stop,
                                              Find find) const {
  if (trees_.empty()) return {};
  double nanoseconds = kNanosecondsPerPair * double(queries.size()) * double(trees_.size());
  for (const PreparedTree* query : queries) {
    nanoseconds += table_nanoseconds(query->size(), query->size());
  }
  threads = threads_with_room(largest_size(queries), summaries_.back().size, threads);
  threads = useful_threads(int(std::clamp<size_t>(queries.size(), 1, threads)), nanoseconds);
  std::deque<Worker> workers;
  for (int worker = 0; worker < threads; ++worker) workers.emplace_back(labels_, stop);
  std::vector<std::vector<Match>> by_query(queries.size());
  parallel_for(queries.size(), threads, stop, [&](size_t q, int worker) {
    by_query[q] = find(workers[worker], Summary(*queries[q], int32_t(q)));
  });
  std::vector<Match> all;
  for (const auto& matches : by_query) all.insert(all.end(), matches.begin(), matches.end());
  return all;
}

// False if the index cannot tell the candidates, or would be the slower way.
bool Collection::find_by_labels(Worker& worker, const Summary& query, int64_t cutoff,
                                int64_t first_index) const {
  if (query.size <= cutoff) return false;  // a tree may then be near without sharing a label
  const uint32_t low = first_rank(query.size - cutoff, 0);
  const uint32_t high = first_rank(query.size + cutoff + 1, 0);
  const auto of_like_size = [&](LabelIndex::Token token) {
    const Span<const uint32_t> all = labels_.trees_with(token);
    const uint32_t* first = first_not(all, [&](uint32_t rank) { return rank < low; });
    const uint32_t* end = first_not(all, [&](uint32_t rank) { return rank < high; });
    return Span<const uint32_t>{first, size_t(end - first)};
  };
  const Span<const LabelIndex::Token> tokens = worker.labels.rarest(size_t(cutoff) + 1);
  size_t listed = 0;
  for (const LabelIndex::Token token : tokens) listed += of_like_size(token).size;
  if (listed * kSummariesPerCandidate > high - low) return false;

  std::vector<uint32_t>& ranks = worker.candidates;
  for (const LabelIndex::Token token : tokens) {
    for (const uint32_t rank : of_like_size(token)) {
      const Summary& tree = summaries_[rank];
      if (tree.index >= first_index && query.least_distance_to(tree) <= cutoff)
        ranks.push_back(rank);
    }
  }
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return true;
}

void Collection::find_by_size(Worker& worker, const Summary& query, int64_t cutoff,
                              int64_t first_index) const {
  uint32_t rank = first_rank(query.size - cutoff, first_index);
  while (rank < summaries_.size() && summaries_[rank].size - query.size <= cutoff) {
    const Summary& tree = summaries_[rank];
    if (tree.index < first_index) {
      rank = first_rank(tree.size, first_index);
      continue;
    }
    if (query.least_distance_to(tree) <= cutoff) worker.candidates.push_back(rank);
    ++rank;
  }
}

std::vector<Match> Collection::join(const PreparedTrees& queries, int64_t first_own, int64_t cutoff,
                                    size_t most, int threads, Stop& stop) const {
  std::atomic<size_t> matched{0};
  return for_each_query(queries, threads, stop, [&](Worker& worker, const Summary& query) {
    std::vector<Match> matches;
    if (matched > most) return matches;
    const int64_t first_index = first_own < 0 ? 0 : first_own + query.index + 1;
    if (first_own < 0) {
      worker.labels.assign(*queries[query.index]);
    } else {
      worker.labels.assign_own(first_rank(query.size, first_index - 1));
    }
    worker.candidates.clear();
    if (!find_by_labels(worker, query, cutoff, first_index)) {
      find_by_size(worker, query, cutoff, first_index);
    }
    size_t verified = 0;
    for (const uint32_t rank : worker.candidates) {
      if (!worker.labels.may_be_within(cutoff, rank)) continue;
      stop.check_every(kPairsPerPoll, verified++);
      const int32_t tree = summaries_[rank].index;
      const int64_t found = worker.solver.distance(*queries[query.index], *trees_[tree], cutoff);
      if (found <= cutoff) matches.push_back({query.index, tree, found});
    }
    std::sort(matches.begin(), matches.end(),
              [](const Match& a, const Match& b) { return a.tree < b.tree; });
    matched += matches.size();
    return matches;
  });
}

std::vector<Match> Collection::nearest(const PreparedTrees& queries, size_t count, int threads,
                                       Stop& stop) const {
  struct Ranked {
    int32_t distance;  // or its bound
    int32_t tree;
    uint32_t rank;
    bool operator<(const Ranked& other) const {
      return std::tie(distance, tree) < std::tie(other.distance, other.tree);
    }
    bool operator>(const Ranked& other) const { return other < *this; }
  };
  return for_each_query(queries, threads, stop, [&](Worker& worker, const Summary& query) {
    worker.labels.assign(*queries[query.index]);
    std::vector<Ranked> bounds;
    bounds.reserve(summaries_.size());
    for (const Summary& tree : summaries_) {
      bounds.push_back(
          {int32_t(query.least_distance_to(tree)), tree.index, uint32_t(bounds.size())});
    }
    std::priority_queue<Ranked, std::vector<Ranked>, std::greater<>> waiting({}, std::move(bounds));
    std::priority_queue<Ranked> best;  // the farthest on top
    for (; !waiting.empty() && (best.size() < count || waiting.top() < best.top()); waiting.pop()) {
      stop.check_every(kPairsPerPoll, waiting.size());
      Ranked next = waiting.top();
      const int64_t cutoff = best.size() < count ? kNoCutoff : best.top().distance;
      if (!worker.labels.may_be_within(cutoff, next.rank)) continue;
      next.distance =
          int32_t(worker.solver.distance(*queries[query.index], *trees_[next.tree], cutoff));
      best.push(next);
      if (best.size() > count) best.pop();
    }
    std::vector<Match> matches(count);
    for (; !best.empty(); best.pop()) {
      matches[best.size() - 1] = {query.index, best.top().tree, best.top().distance};
    }
    return matches;
  });
}

double count_equal_pairs(const PreparedTrees& firsts, const PreparedTrees* seconds, Stop& stop) {
  const auto hash = [](const PreparedTree* tree) {
    constexpr size_t kMixer = 0x9E3779B1;
    size_t value = 0;
    for (const int32_t label : tree->labels()) value = value * kMixer + size_t(label);
    for (const int32_t head : tree->tree().heads) value = value * kMixer + size_t(head);
    return value;
  };
  const auto equal = [](const PreparedTree* a, const PreparedTree* b) { return *a == *b; };
  std::unordered_map<const PreparedTree*, double, decltype(hash), decltype(equal)> copies(
      firsts.size(), hash, equal);
  double among_firsts = 0;
  for (size_t at = 0; at < firsts.size(); ++at) {
    stop.check_every(kPairsPerPoll, at);
    among_firsts += copies[firsts[at]]++;
  }
  if (!seconds) return among_firsts;
  double across = 0;
  for (const PreparedTree* tree : *seconds) across += copies[tree];
  return across;
}

}  // namespace sl
