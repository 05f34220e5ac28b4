// Joins and nearest neighbours among many trees, by the edit distance with unit costs.
//
// Each tree is summarised by how often it has each label, hashed into a few counters. An edit
// changes the counters and the size by 2 in all, which bounds a distance from below in a few
// nanoseconds. The pairs that pass go to unit_solver.h, with a cutoff. Time is still quadratic in
// the trees of like size. Memory follows the trees and the answer.
#pragma once

#include "tree_edit/prepared_tree.h"

namespace sl {

struct Match {
  int32_t query, tree;
  int64_t distance;
};

class Collection {
 public:
  // The trees must outlive it.
  explicit Collection(PreparedTrees trees);

  // The trees within `cutoff` of each query, by query and then by tree. If the queries are the
  // collection's own from `first_own` on, each meets only the later trees. Otherwise that is -1.
  std::vector<Match> join(const PreparedTrees& queries, int64_t first_own, int64_t cutoff,
                          int threads, Stop& stop) const;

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

  template <class Find>
  std::vector<Match> for_each_query(const PreparedTrees& queries, int threads, Stop& stop,
                                    Find find) const;

  PreparedTrees trees_;
  std::vector<Summary> by_size_;  // and then by index
};

}  // namespace sl
