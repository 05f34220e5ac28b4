// The tree of euclidean.h in many dimensions. The filter of forward_tree.h only rules pairs out.
//
// No edge of the tree is longer than the longest edge between its ends in any other spanning tree.
// A good one is had cheaply: the tree of a random sample, found in the same way, with every other
// point hung from a near member. That leaves a few pairs per point (Karger, Klein and Tarjan 1995).
// With the points in that tree's single-linkage order, the longest edge between two of them is the
// widest gap between their places, which one scan over all pairs keeps up with.
//
// O(n^2 d) time and O(n d) memory. The cores take a scan of their own, twice as long.
#pragma once

#include "forward_tree/groups.h"
#include "spanning_tree/edge.h"

namespace sl {

template <class T>
PointTree filtered_tree(const Layer<T>& layer, const Groups& groups, size_t min_samples,
                        int threads, Stop& stop);

}  // namespace sl
