// Minimum spanning trees of points in many dimensions, rooted at point 0, with no n x n matrix.
//
// Exact as forward_tree.h is: edges are ranked by squared differences summed in float64, with the
// tie rule of edge.h, and the same integer filter only rules pairs out.
//
// No edge of the tree is longer than the longest edge between its ends in any other spanning tree.
// A good one is had cheaply: the tree of a random sample, found in the same way, with every other
// point hung from a near member. That leaves a few pairs per point (Karger, Klein and Tarjan 1995).
// With the points in that tree's single-linkage order, the longest edge between two of them is the
// widest gap between their places, which one scan over all pairs keeps up with.
//
// O(n^2 d) time and O(n d) memory.
#pragma once

#include <cstdint>

#include "forward_tree/states.h"

namespace sl {

// The arguments are those of forward_trees, and `distances` is not null.
void euclidean_trees(const States& states, const int64_t* lengths, int32_t* heads,
                     double* distances, int threads, Stop& stop);

}  // namespace sl
