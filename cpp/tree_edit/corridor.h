// The part of Zhang-Shasha's tables in which a mapping of a given score can lie.
//
// Each tree is written as a string: a pair of brackets for an inner node, and one symbol for a
// leaf. In half points, two leaves score 2 and two like brackets 1, doubled if their labels are
// equal. A leaf scores 4 with a closing bracket of its own label.
//
// Some best mapping renames leaves only to leaves: if a leaf is renamed to an inner node, nothing
// below that node is paired, so a leaf there does as well. Such a mapping is an alignment of the
// strings with twice its score. It passes only through places where the best alignment of the
// prefixes and that of the suffixes add up to that much. Those are found on kSegments rows, and
// between two such rows the corridor is the box around them.
//
// Time: twice the product of the strings' lengths, in 8-bit cells. Memory: linear.
#pragma once

#include <cstdint>
#include <vector>

#include "support/stop.h"
#include "tree_edit/indexed_tree.h"

namespace sl {

// Consecutive rows that need the same columns. Both are postorder positions.
struct Stretch {
  uint32_t end_row;
  uint32_t first_column, end_column;
};

// The stretches cover all rows, and neither end of their columns ever moves back.
using Corridor = std::vector<Stretch>;

class BracketBound {
 public:
  BracketBound(const IndexedTree& rows, const IndexedTree& columns, Stop& stop);

  // No mapping scores more.
  int64_t most_score() const { return half_points_ / 2; }

  // Holds a best mapping if that scores at least `score`, which is at most most_score().
  Corridor corridor(int64_t score) const;

  // The cells that the constructor fills.
  static double cells(const IndexedTree& rows, const IndexedTree& columns);

 private:
  size_t segment_length_;
  int32_t steps_;
  int64_t half_points_ = 0;
  // For each place in a string, how many nodes have ended before it.
  std::vector<uint32_t> rows_before_, columns_before_;
  std::vector<uint8_t> forward_, backward_;
  int32_t suffix_scores_[simd::kSegments] = {};  // from each segment's end, against all columns
};

}  // namespace sl
