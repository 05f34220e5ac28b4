// Distances between many pairs of trees, with threads over the pairs.
//
// The edit distance is written in several ways, and this is when each runs:
//
//   similar.h        Unit costs, and trees that are close, or a low cutoff. unit_solver.h decides.
//   small.h          Unit costs, and at most kSmallTree nodes each. It needs no index.
//   zhang_shasha.h   Every other distance with unit costs. It is vectorised, and keeps no forest.
//                    On all but small or flat trees, corridor.h narrows its tables.
//   banded.h         Other costs (weighted.h). Also unit costs, on close trees that are too
//                    repetitive for similar.h. Its tables are forest_table.h's, as is the walk
//                    back that gives a mapping.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "support/stop.h"
#include "tree_edit/limits.h"
#include "tree_edit/prepared_tree.h"

namespace sl {

using Pairs = Span<const std::array<int64_t, 2>>;

// kEdges is the size of the symmetric difference of the edge sets (StructLens, Eq. 11). It ignores
// labels and accepts forests.
enum class Distance { kZhangShasha, kTopDown, kEdges };

// In both of these, any pair past the limits is refused before the first tables are filled.
void tree_distances(const std::vector<LabelledTree>& trees, Pairs pairs, Distance distance,
                    int64_t* out, int threads, Stop& stop);

// Fills out [firsts, seconds], with cutoff + 1 past the cutoff. If the lists are equal, it computes
// one half.
void distance_matrix(const PreparedTrees& firsts, const PreparedTrees& seconds, Distance distance,
                     int64_t cutoff, int64_t* out, int threads, Stop& stop);

// The (node, head) edges of `a` that `b` lacks, by node. A root has no edge.
std::vector<std::array<int32_t, 2>> edges_only_in(Heads a, Heads b);

}  // namespace sl
