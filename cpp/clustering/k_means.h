// k-means for a few points, such as the spectral embedding of a model's layers.
//
// Each start seeds its centres by greedy k-means++ (Arthur and Vassilvitskii 2007), and runs
// Lloyd's algorithm until no point moves. The start of least inertia wins; ties go to the earlier
// start, centre or candidate. An iteration takes O(count * k * width) time.
#pragma once

#include <cstdint>
#include <vector>

#include "support/span.h"
#include "support/stop.h"

namespace sl {

// `count` rows of `width` finite values.
struct Embedding {
  const double* values;
  size_t count;
  size_t width;
};

// Returns each point's cluster. Needs 1 <= k <= count. For each start, `draws` holds
// 1 + (k - 1) * candidates numbers in [0, 1), from which its centres are chosen.
std::vector<int32_t> k_means(Embedding points, size_t k, size_t candidates,
                             Span<const double> draws, Stop& stop);

}  // namespace sl
