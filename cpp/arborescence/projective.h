// Maximum projective arborescences: Eisner's algorithm (1996), summed in float64.
//
// No two edges cross, and no edge passes over a root. Of equally good splits of a span, the
// leftmost is taken. O(n^3) time, and 32 n^2 bytes. The tables are stored by the spans' width, so
// that all spans of one width advance together in vector lanes.
#pragma once

#include "arborescence/arborescence.h"

namespace sl {

// The arguments are those of max_arborescences.
template <class T>
void max_projective_trees(const Graphs<T>& graphs, const int64_t* lengths, Rooting rooting,
                          int32_t* heads, double* totals, int threads, Stop& stop);

}  // namespace sl
