// Distances between chosen pairs of a set of trees, with threads over the pairs.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "support/stop.h"
#include "tree_edit/indexed_tree.h"

namespace sl {

using Pairs = Span<const std::array<int64_t, 2>>;

enum class Distance { kZhangShasha, kTopDown, kEdges };

// kEdges is the size of the symmetric difference of the edge sets (StructLens, Eq. 11). It ignores
// labels and accepts forests. With kZhangShasha, any pair past the limits is refused before the
// first is computed.
void tree_distances(const std::vector<LabelledTree>& trees, Pairs pairs, Distance distance,
                    int64_t* out, int threads, Stop& stop);

// The (node, head) edges of `a` that `b` lacks, by node. A root has no edge.
std::vector<std::array<int32_t, 2>> edges_only_in(Heads a, Heads b);

}  // namespace sl
