// Joins and nearest neighbours among many trees, by the edit distance with unit costs.
//
// A join takes its candidates from the trees that have one of a query's rarest labels
// (label_index.h), so where labels are rare its time follows the trees and the answer. Where they
// are not, and for the nearest neighbours, it looks at every tree of like size. For that, each tree
// is summarised by how often it has each label, hashed into a few counters. An edit changes the
// counters and the size by 2 in all, which bounds a distance from below in a few nanoseconds.
//
// The pairs that share enough labels go to unit_solver.h, with a cutoff. Memory follows the trees
// and the answer.
#pragma once

#include "tree_search/label_index.h"

namespace sl {

struct Match {
  int32_t query, tree;
  int64_t distance;
};

class Collection {
 public:
  // The trees must outlive it.
  Collection(PreparedTrees trees, Stop& stop);

  // The trees within `cutoff` of each query, by query and then by tree. If the queries are the
  // collection's own from `first_own` on, each meets only the later trees. Otherwise that is -1.
  // It may stop early once there are more than `most` matches.
  std::vector<Match> join(const PreparedTrees& queries, int64_t first_own, int64_t cutoff,
                          size_t most, int threads, Stop& stop) const;

  // The `count` nearest trees of each query, nearest first. Ties go to the lower index.
  std::vector<Match> nearest(const PreparedTrees& queries, size_t count, int threads,
                             Stop& stop) const;

 private:
  struct Summary {
    static constexpr size_t kCounters = 64;
    Summary(const PreparedTree& tree, int32_t index);
    int64_t least_distance_to(const Summary& other) const;

    uint8_t counts[kCounters] = {};
    int32_t size, index;
  };
  struct Worker;

  // A tree's *rank* is its place in order of size, and then of index.
  static std::vector<Summary> summarise(const PreparedTrees& trees);
  PreparedTrees by_rank() const;
  uint32_t first_rank(int64_t size, int64_t index) const;

  template <class Find>
  std::vector<Match> for_each_query(const PreparedTrees& queries, int threads, Stop& stop,
                                    Find find) const;
  bool find_by_labels(Worker& worker, const Summary& query, int64_t cutoff,
                      int64_t first_index) const;
  void find_by_size(Worker& worker, const Summary& query, int64_t cutoff,
                    int64_t first_index) const;

  PreparedTrees trees_;
  std::vector<Summary> summaries_;  // by rank
  LabelIndex labels_;               // of the ranks
};

// The pairs of equal trees, one from each list. Without `seconds`, those within `firsts`.
double count_equal_pairs(const PreparedTrees& firsts, const PreparedTrees* seconds, Stop& stop);

}  // namespace sl
