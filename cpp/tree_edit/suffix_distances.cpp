#include "tree_edit/suffix_distances.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace sl {
namespace {

constexpr int32_t kUnreached = -2;
constexpr int32_t kSymbolsAtOnce = 16;
constexpr int32_t kEditsPerPoll = 8;

}  // namespace

void SuffixDistances::reset(const std::vector<int32_t>& a, const std::vector<int32_t>& b) {
  a_ = a.data();
  b_ = b.data();
  n_ = int32_t(a.size());
  m_ = int32_t(b.size());
  rows_ = 0;
  reach_.clear();
}

// Lengthens two suffixes over the symbols that they have in common before them.
int32_t SuffixDistances::slide(int32_t length, int32_t diagonal) const {
  int32_t i = n_ - length;
  int32_t j = m_ - length - diagonal;
  while (i > 0 && j > 0 && a_[i - 1] == b_[j - 1]) {
    const bool has_long_run = std::min(i, j) >= kSymbolsAtOnce &&
                              std::memcmp(a_ + i - kSymbolsAtOnce, b_ + j - kSymbolsAtOnce,
                                          kSymbolsAtOnce * sizeof(int32_t)) == 0;
    const int32_t step = has_long_run ? kSymbolsAtOnce : 1;
    i -= step;
    j -= step;
  }
  return n_ - i;
}

void SuffixDistances::allow_one_more_edit(Stop& stop) {
  const int32_t edits = rows_++;
  stop.check_every(kEditsPerPoll, edits);
  reach_.resize(size_t(rows_) * rows_, kUnreached);
  int32_t* row = reach_.data() + row_centre(edits);
  if (edits == 0) {
    row[0] = slide(0, 0);
    return;
  }
  const int32_t* fewer = reach_.data() + row_centre(edits - 1);
  const auto before = [&](int32_t d) { return std::abs(d) < edits ? fewer[d] : kUnreached; };
  for (int32_t d = std::max(-edits, -n_); d <= std::min(edits, m_); ++d) {
    const int32_t longest = std::max({before(d) + 1, before(d + 1) + 1, before(d - 1)});
    row[d] = slide(std::min({longest, n_, m_ - d}), d);
  }
}

bool SuffixDistances::reach_start(int32_t most, Stop& stop) {
  const int32_t diagonal = m_ - n_;
  if (std::abs(diagonal) > most) return false;
  while (rows_ <= most) {
    allow_one_more_edit(stop);
    if (std::abs(diagonal) < rows_ && reach_[row_centre(rows_ - 1) + diagonal] == n_) return true;
  }
  return false;
}

int32_t SuffixDistances::between(int32_t i, int32_t j, int32_t low, int32_t high) const {
  const int32_t length = n_ - i;
  const int32_t diagonal = m_ - j - length;
  high = std::min(high, beyond());
  low = std::max(low, std::abs(diagonal));
  while (low < high) {
    const int32_t edits = (low + high) / 2;
    if (reach_[row_centre(edits) + diagonal] >= length) {
      high = edits;
    } else {
      low = edits + 1;
    }
  }
  return high;
}

}  // namespace sl
