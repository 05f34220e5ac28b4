// Selkow's top-down distance (1977): the roots are paired, paired nodes' children are aligned in
// order, and only whole subtrees are inserted or deleted. Unit costs.
//
// Time: the number of node pairs of equal depth. Memory: O(n + m).
#pragma once

#include <cstdint>

#include "support/stop.h"
#include "tree_edit/indexed_tree.h"

namespace sl {

// Throws std::length_error for a pair past the limit on time.
int64_t top_down(const LabelledTree& a, const LabelledTree& b, Stop& stop);

}  // namespace sl
