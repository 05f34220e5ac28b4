// The string edit distance between any two suffixes of two strings, up to some number of edits.
//
// For each number of edits and each diagonal, it keeps how far back from the ends those edits reach
// (Ukkonen 1985). For k edits that is k^2 entries, and about n + k^2 steps; n k on periodic
// strings.
#pragma once

#include <cstdint>
#include <vector>

#include "support/stop.h"

namespace sl {

class SuffixDistances {
 public:
  // The strings must outlive the next reset.
  void reset(const std::vector<int32_t>& a, const std::vector<int32_t>& b);

  // Allows more edits until the whole strings are within reach. False if `most` do not suffice.
  bool reach_start(int32_t most, Stop& stop);

  void allow_one_more_edit(Stop& stop);

  // The least distance that is out of reach. It stands for all larger ones too.
  int32_t beyond() const { return rows_; }

  // The distance between a[i:] and b[j:], which is known to lie from `low` to `high`.
  int32_t between(int32_t i, int32_t j, int32_t low, int32_t high) const;
  int32_t between(int32_t i, int32_t j) const { return between(i, j, 0, beyond()); }

 private:
  // On diagonal d, the suffix of b is d longer than that of a. An entry is the length of a's.
  size_t row_centre(int32_t edits) const { return size_t(edits) * edits + edits; }
  int32_t slide(int32_t length, int32_t diagonal) const;

  const int32_t *a_ = nullptr, *b_ = nullptr;
  int32_t n_ = 0, m_ = 0, rows_ = 0;
  std::vector<int32_t> reach_;
};

}  // namespace sl
