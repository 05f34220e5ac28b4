// The forward maximum spanning tree of StructLens (Eq. 2-5): token 0 is the root, and every other
// token's head is its nearest earlier token.
//
// Exact: the heads are those of squared differences summed in float64. Integer dot products only
// rule keys out, by bounds that always hold. Ties go to the latest earlier token.
//
// O(n^2 d) time. O(n d) memory per layer in flight: one or two bytes an entry, and four more for
// 16-bit input.
#pragma once

#include <cstdint>

#include "forward_tree/states.h"

namespace sl {

// `lengths` [layers] are at most states.tokens; 1 <= states.width <= 2^20.
// Fills heads [layers, tokens] with -1 as padding and, unless null, each token's Euclidean
// distance to its head. Throws NonFiniteState.
void forward_trees(const States& states, const int64_t* lengths, int32_t* heads, double* distances,
                   int threads, Stop& stop);

}  // namespace sl
