// Single-linkage dendrograms, which are minimum spanning trees with their edges in order.
#pragma once

#include "spanning_tree/edge.h"
#include "support/heads.h"
#include "support/stop.h"

namespace sl {

// The distances between n points: a symmetric matrix whose rows lie `stride` apart, or, if
// it is condensed, its upper triangle row by row. They are finite. Negative ones count as 0.
template <class T>
struct Distances {
  const T* data;
  size_t points;  // fewer than 2^24
  bool is_condensed;
  ptrdiff_t stride;
};

// Fills heads and costs [points] with the tree of euclidean.h's mutual reachability, rooted at
// point 0. O(n^2) time, and O(n) memory.
template <class T>
void tree_of_distances(const Distances<T>& distances, size_t min_samples, int32_t* heads,
                       double* costs, int threads, Stop& stop);

// Fills out [points - 1, 4] with SciPy's linkage matrix of a tree whose root is point 0. Merges at
// one height go by the tie rule of edge.h.
void linkage_matrix(Heads heads, const double* costs, double* out);

}  // namespace sl
