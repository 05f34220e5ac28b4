// Mergeable max-heaps whose keys can all be shifted at once.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace sl {

// An unevaluated sum of two finite doubles (Dekker 1971). A heap shifts its keys lazily, and in one
// double a shift by an ordinary score would be lost beside an earlier one by a mask such as -1e38.
struct Wide {
  double high = 0, low = 0;

  static Wide sum(double a, double b) {
    const double high = a + b;
    const double taken = high - a;
    return {high, (a - (high - taken)) + (b - taken)};
  }
  Wide operator+(Wide other) const {
    const Wide highs = sum(high, other.high);
    return sum(highs.high, highs.low + (low + other.low));
  }
  Wide operator-(Wide other) const { return *this + Wide{-other.high, -other.low}; }
  bool operator<(Wide other) const {
    return high < other.high || (high == other.high && low < other.low);
  }
};

// Pairing heaps (Fredman, Sedgewick, Sleator and Tarjan 1986) over the items 0 to n - 1. A heap is
// named by its top item, which has its own key. Any other item has its key less its parent's.
class Heaps {
 public:
  static constexpr int32_t kEmpty = -1;

  explicit Heaps(size_t items) : items_(items) {}

  // Changing the key of a heap's top shifts all of that heap.
  Wide& key(int32_t top) { return items_[top].key; }

  int32_t merge(int32_t a, int32_t b) {
    if (a == kEmpty) return b;
    if (b == kEmpty) return a;
    if (key(a) < key(b)) std::swap(a, b);
    key(b) = key(b) - key(a);
    items_[b].sibling = items_[a].child;
    items_[a].child = b;
    return a;
  }

  // Leaves `top` as a heap of its own, and returns the rest.
  int32_t split_off(int32_t top) {
    parts_.clear();
    for (int32_t child = items_[top].child; child != kEmpty; child = items_[child].sibling) {
      key(child) = key(child) + key(top);
      parts_.push_back(child);
    }
    items_[top].child = kEmpty;
    if (parts_.size() % 2 == 1) parts_.push_back(kEmpty);
    int32_t rest = kEmpty;
    for (size_t end = parts_.size(); end > 0; end -= 2) {
      rest = merge(rest, merge(parts_[end - 2], parts_[end - 1]));
    }
    return rest;
  }

 private:
  struct Item {
    Wide key;
    int32_t child = kEmpty, sibling = kEmpty;
  };

  std::vector<Item> items_;
  std::vector<int32_t> parts_;
};

}  // namespace sl
