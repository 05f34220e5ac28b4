// An optimal mapping for unit costs, read from the subtree scores that zhang_shasha.h finds.
// Memory: two n x m tables of 16-bit cells, or of 32-bit ones if n + m passes 65,535.
#pragma once

#include "tree_edit/forest_table.h"
#include "tree_edit/prepared_tree.h"

namespace sl {

// Returns the distance. Throws std::length_error for a pair past the limits on time or memory.
int64_t unit_mapping(PreparedTree& a, PreparedTree& b, Mapping& mapping, Stop& stop);

}  // namespace sl
