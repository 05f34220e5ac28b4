// Zhang-Shasha with any costs, among the mappings with at most `band` deletions and insertions.
//
// Such a mapping never pairs two prefixes of the postorders whose lengths differ by more than
// `band` (Touzet 2005), so only that band of each table is kept. `Costs` gives remove(x), insert(y)
// and rename(x, y). The sums are those of forest_table.h, so the two agree to the last bit.
//
// Time: about band^2 times the sum of one tree's keyroot sizes. Memory: 32 bytes times n x band.
#pragma once

#include <limits>

#include "tree_edit/forest_table.h"

namespace sl {

template <class Costs>
class BandedTables {
 public:
  BandedTables(const Postorder& a, const Postorder& b, const Costs& costs, int64_t band, Stop& stop)
      : a_(a), b_(b), costs_(costs), band_(band), stop_(stop) {}

  // Infinity, or some cost above that of `band` deletions, if there is no such mapping.
  double distance() {
    const auto n = int64_t(a_.size());
    const auto m = int64_t(b_.size());
    if (std::abs(n - m) > band_) return kInfinity;
    forests_.assign((n + 1) * (2 * band_ + 1), kInfinity);
    subtrees_ = forests_;
    std::vector<int64_t> keyroot_from(m, -1);  // by the place at which its subtree starts
    for (uint32_t j : b_.keyroots) keyroot_from[b_.first[j]] = j;
    for (uint32_t i : a_.keyroots) {
      const int64_t top = a_.first[i];
      // A subtree that starts later is nested in this one or apart from it, so it goes first.
      for (int64_t left = std::min(top + band_, m - 1); left >= std::max<int64_t>(top - band_, 0);
           --left) {
        if (keyroot_from[left] >= 0) fill(top, i + 1, left, keyroot_from[left] + 1);
      }
    }
    return subtrees_[place(n, m)];
  }

 private:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
  static constexpr size_t kRowsPerPoll = 1024;

  // Both tables are indexed by the lengths of two prefixes of the whole postorders.
  size_t place(int64_t r, int64_t c) const { return r * (2 * band_ + 1) + c - r + band_; }
  double forest(int64_t r, int64_t c) const {
    return std::abs(r - c) <= band_ ? forests_[place(r, c)] : kInfinity;
  }

  void fill(int64_t top, int64_t bottom, int64_t left, int64_t right) {
    for (int64_t r = top; r <= std::min(bottom, right + band_); ++r) {
      stop_.check_every(kRowsPerPoll, rows_++);
      for (int64_t c = std::max(left, r - band_); c <= std::min(right, r + band_); ++c) {
        double best = r == top && c == left ? 0 : kInfinity;
        const auto x = uint32_t(r - 1);
        const auto y = uint32_t(c - 1);
        if (r > top) best = forest(r - 1, c) + costs_.remove(x);
        if (c > left) best = std::min(best, forest(r, c - 1) + costs_.insert(y));
        if (r > top && c > left) {
          if (a_.first[x] == top && b_.first[y] == left) {
            best = std::min(best, forest(r - 1, c - 1) + costs_.rename(x, y));
            subtrees_[place(r, c)] = best;
          } else {
            best = std::min(best, forest(a_.first[x], b_.first[y]) + subtrees_[place(r, c)]);
          }
        }
        forests_[place(r, c)] = best;
      }
    }
  }

  const Postorder &a_, &b_;
  const Costs& costs_;
  const int64_t band_;
  Stop& stop_;
  std::vector<double> forests_, subtrees_;
  size_t rows_ = 0;
};

}  // namespace sl
