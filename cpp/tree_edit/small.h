// Zhang-Shasha as in the textbook, on the stack, for trees that are solved before they are indexed.
#pragma once

#include "tree_edit/indexed_tree.h"

namespace sl {

constexpr size_t kSmallTree = 32;

// Both trees have at most kSmallTree nodes.
int64_t small_zhang_shasha(const LabelledTree& a, const LabelledTree& b);

}  // namespace sl
