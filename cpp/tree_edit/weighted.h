// Tree edit distances and mappings with any costs, by banded.h, children in index order.
//
// Costs that must be asked for are asked on the calling thread, between the bands.
#pragma once

#include "tree_edit/banded.h"

namespace sl {

struct WeightedTree {
  LabelledTree tree;
  const double* costs;  // of removing each node from a first tree, or inserting it in a second
};

// Fills out [firsts, seconds]. A distance past the cutoff comes out as some value past it. Of a
// million pairs at a time, any past the limits is refused before the first wide band is solved.
void weighted_distances(const std::vector<WeightedTree>& firsts,
                        const std::vector<WeightedTree>& seconds, Renames& renames, double cutoff,
                        double* out, int threads, Stop& stop);

// Returns the distance. The mapping means nothing if that is infinite.
double weighted_mapping(const WeightedTree& a, const WeightedTree& b, Renames& renames,
                        Mapping& mapping, Stop& stop);

}  // namespace sl
