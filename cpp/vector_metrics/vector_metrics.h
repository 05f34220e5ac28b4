// The metrics that compare one sample's layers by their states (StructLens, Eq. 6 to 8).
//
// The states of the given tokens are finite, and no others are read. Results do not depend on the
// number of threads, but their last digits depend on the instruction set.
#pragma once

#include <vector>

#include "forward_tree/states.h"

namespace sl {

using TokenList = std::vector<uint32_t>;

constexpr size_t kFewestCkaTokens = 4;

// Fills out [layers, layers] with linear CKA under the unbiased HSIC, to within 1e-6. Layers
// without variance score 1 with each other and 0 with the rest. Needs kFewestCkaTokens.
//
// The HSIC is the inner product of U-centred Gram matrices, which is summed tile by tile. Time:
// layers x tokens^2 x (width + layers). Memory: one tile of each layer for each thread.
void linear_cka(const States& states, const TokenList& tokens, double* out, int threads,
                Stop& stop);

// Fills out [layers, layers] with the mean cosine over the tokens. A zero vector has cosine 1 with
// another zero vector, and 0 with anything else.
void mean_cosines(const States& states, const TokenList& tokens, double* out, int threads,
                  Stop& stop);

// Fills out [layers, width] with the sum of the states, each scaled to the length of its entry in
// weights [layers, states.tokens]. Zero vectors, and tokens of weight zero, add nothing.
void sum_directions(const States& states, const double* weights, double* out, int threads,
                    Stop& stop);

}  // namespace sl
