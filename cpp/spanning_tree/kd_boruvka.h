// The tree of euclidean.h in few dimensions: Boruvka's algorithm (1926) on a kd-tree.
//
// In each round, every component takes its cheapest edge to another. A search passes over the boxes
// that lie in the point's own component, or beyond the best edge that its component has so far.
// About O(n log n) time for a fixed width, and O(n d) memory.
#pragma once

#include <optional>

#include "forward_tree/groups.h"
#include "spanning_tree/edge.h"

namespace sl {

// Nothing if filtered_tree.h would be quicker. That depends less on the width than on how many
// dimensions the points really fill, so a few searches are tried.
template <class T>
std::optional<PointTree> kd_boruvka(const Layer<T>& layer, const Groups& groups, size_t min_samples,
                                    int threads, Stop& stop);

}  // namespace sl
