// Distances between chosen pairs of a set of trees, with threads over the pairs.
//
// Zhang-Shasha's recurrence is written three times, and this is when each runs:
//
//   small.h          One pair with unit costs, of at most kSmallTree nodes each. It needs no index.
//   zhang_shasha.h   Every other distance with unit costs. It is vectorised, and keeps no forest.
//   forest_table.h   Other costs (weighted.h), and the walk back that gives a mapping.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "support/stop.h"
#include "tree_edit/indexed_tree.h"

namespace sl {

using Pairs = Span<const std::array<int64_t, 2>>;

// Each thread has a table of its own, so very large trees get fewer threads.
constexpr double kMaxBytesOfAllTables = 8e9;

enum class Distance { kZhangShasha, kTopDown, kEdges };

// kEdges is the size of the symmetric difference of the edge sets (StructLens, Eq. 11). It ignores
// labels and accepts forests. With kZhangShasha, any pair past the limits is refused before the
// first is computed.
void tree_distances(const std::vector<LabelledTree>& trees, Pairs pairs, Distance distance,
                    int64_t* out, int threads, Stop& stop);

// Throws what tree_distances would for any pair of one of the `first_count` first trees and one of
// the others.
void check_unit_pairs(const std::vector<LabelledTree>& trees, size_t first_count, Stop& stop);

// The (node, head) edges of `a` that `b` lacks, by node. A root has no edge.
std::vector<std::array<int32_t, 2>> edges_only_in(Heads a, Heads b);

}  // namespace sl
