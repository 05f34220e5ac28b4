// Exact squared distances, as forward_trees decides by them, for callers that need more than the
// nearest. float64 states are rescaled by a power of two, which keeps every comparison.
#pragma once

#include "forward_tree/states.h"

namespace sl {

// Fills out [tokens, tokens] for the first layer. Throws NonFiniteState.
void pairwise_squared_distances(const States& states, double* out, int threads, Stop& stop);

}  // namespace sl
