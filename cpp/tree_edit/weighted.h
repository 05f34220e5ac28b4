// Tree edit distance with any costs (Zhang and Shasha 1989), children in index order.
//
// Costs are not NaN or negative, and may be infinite. They need not be symmetric or metric. They
// are only ever added, in float64, so a huge cost that is avoided changes nothing.
//
// Time: (sum of keyroot sizes of one tree) * (that of the other) cells, in whichever direction has
// fewer. Memory: two n x m tables.
#pragma once

#include <vector>

#include "tree_edit/distances.h"
#include "tree_edit/forest_table.h"

namespace sl {

struct WeightedTree {
  LabelledTree tree;
  const double* costs;  // of removing each node from a first tree, or inserting it in a second
};

struct Renames {
  const double* table;  // [labels of first trees, labels of second trees], or null
  size_t columns;
  double constant;  // without a table, the cost between different labels
};

// Throws std::length_error if a pair is past the limits on time or memory.
void check_weighted(const std::vector<Heads>& trees, Pairs pairs, Stop& stop);

// Any pair past the limits is refused before the first is computed. A distance past the cutoff
// comes out as some value past it.
void weighted_distances(const std::vector<WeightedTree>& trees, Pairs pairs, const Renames& renames,
                        double cutoff, double* out, int threads, Stop& stop);

// Returns the distance. The mapping means nothing if that is infinite.
double weighted_mapping(const WeightedTree& a, const WeightedTree& b, const Renames& renames,
                        Mapping& mapping, Stop& stop);

}  // namespace sl
