// Minimum spanning trees of points, rooted at point 0, with no n x n matrix.
//
// Exact as forward_tree.h is: edges are ranked by squared differences summed in float64, with the
// tie rule of edge.h. Under the cosine, each point is first divided by its length, in float64, and
// a distance is half the squared one.
//
// An edge costs its mutual reachability (Campello et al. 2013): the largest of its distance and its
// two ends' *cores*. A point's core is the distance to its `min_samples`-th nearest point, counting
// itself, so with 1 the tree is the plain one.
//
// Identical points are compared once. In few dimensions kd_boruvka.h finds the tree, and otherwise
// filtered_tree.h.
#pragma once

#include <cstdint>

#include "forward_tree/states.h"

namespace sl {

struct PointDistance {
  bool is_cosine;
  size_t min_samples;  // at most the length of any item that has points
};

// The other arguments are those of forward_trees, and `distances` is not null.
void euclidean_trees(const States& states, const int64_t* lengths, PointDistance distance,
                     int32_t* heads, double* distances, int threads, Stop& stop);

}  // namespace sl
