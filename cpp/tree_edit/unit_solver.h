// Chooses how to solve one pair with unit costs. Every way is exact.
//
// The search of similar.h and the bands of banded.h go first, in turns, each with a small share of
// the time that Zhang-Shasha's tables would take. So similar trees are quick, and unrelated ones
// hardly slower than the tables alone.
#pragma once

#include "tree_edit/similar.h"

namespace sl {

constexpr int64_t kNoCutoff = INT64_MAX - 1;

// One for each thread. Past the cutoff, a distance is cutoff + 1.
class UnitSolver {
 public:
  // Indexing a small tree pays only if it is compared many times, which `reuses_trees` promises.
  explicit UnitSolver(Stop& stop, bool reuses_trees = false)
      : stop_(stop), reuses_trees_(reuses_trees) {}

  // The first half of `distance`: nothing if the pair needs the tables. Throws std::length_error if
  // those are past the limits.
  std::optional<int64_t> without_tables(PreparedTree& a, PreparedTree& b, int64_t cutoff);
  int64_t with_tables(PreparedTree& a, PreparedTree& b, int64_t cutoff);

  int64_t distance(PreparedTree& a, PreparedTree& b, int64_t cutoff) {
    const std::optional<int64_t> found = without_tables(a, b, cutoff);
    return found ? *found : with_tables(a, b, cutoff);
  }

  // Returns the distance.
  int64_t mapping(PreparedTree& a, PreparedTree& b, Mapping& mapping);

 private:
  struct Bands;

  std::optional<int64_t> search(PreparedTree& a, PreparedTree& b, int64_t cutoff, Mapping* mapping);
  std::optional<int64_t> shortcuts(PreparedTree& a, PreparedTree& b, int64_t cutoff,
                                   double nanoseconds, Mapping* mapping);

  Stop& stop_;
  bool reuses_trees_;
  SimilarSearch search_;
  EditScratch tables_;
};

// Roughly what the tables take on trees of a usual shape.
inline double table_nanoseconds(double nodes_a, double nodes_b) { return 2.5 * nodes_a * nodes_b; }

size_t largest_size(const PreparedTrees& trees);

// How many of `threads` may each fill tables for trees of these sizes.
int threads_with_room(size_t nodes_a, size_t nodes_b, int threads);

}  // namespace sl
