// Groups identical rows, so that a token repeated 30,000 times is compared once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "forward_tree/states.h"
#include "support/span.h"

namespace sl {

// Groups are numbered in order of first appearance.
class Groups {
 public:
  template <class T>
  void build(const Layer<T>& layer, Stop& stop) {
    const size_t tokens = layer.tokens();
    size_t slots = 2;
    while (slots < 2 * tokens) slots *= 2;
    std::vector<int32_t> table(slots, -1);
    std::vector<int32_t> group_of(tokens);
    first_.clear();
    for (size_t token = 0; token < tokens; ++token) {
      stop.check_every(kTokensPerPoll, token);
      const T* row = layer.row(token);
      const auto same = [&](size_t other) {
        return layer.hash(other) == layer.hash(token) &&
               std::equal(row, row + layer.width(), layer.row(other));
      };
      size_t slot = (layer.hash(token) * kGoldenRatio >> 32) & (slots - 1);
      while (table[slot] >= 0 && !same(first_[table[slot]])) slot = (slot + 1) & (slots - 1);
      if (table[slot] < 0) {
        table[slot] = int32_t(first_.size());
        first_.push_back(int32_t(token));
      }
      group_of[token] = table[slot];
    }
    // A counting sort lists each group's members in order.
    start_.assign(size() + 1, 0);
    for (int32_t group : group_of) ++start_[group];
    for (size_t group = 0; group < size(); ++group) start_[group + 1] += start_[group];
    members_.resize(tokens);
    for (size_t token = tokens; token-- > 0;) members_[--start_[group_of[token]]] = int32_t(token);
  }

  size_t size() const { return first_.size(); }
  int32_t first(size_t group) const { return first_[group]; }

  // In ascending order.
  Span<const int32_t> members(size_t group) const {
    return {members_.data() + start_[group], size_t(start_[group + 1] - start_[group])};
  }

  Span<const int32_t> firsts() const { return {first_.data(), first_.size()}; }

  // The group's last member before `token`, which must come after the first.
  int32_t latest_before(size_t group, int32_t token) const {
    const int32_t* begin = members_.data() + start_[group];
    const int32_t* end = members_.data() + start_[group + 1];
    return *(std::lower_bound(begin, end, token) - 1);
  }

  // Gives each repeat the previous member of its group as its head.
  void chain_repeats(int32_t* heads) const {
    for (size_t group = 0; group < size(); ++group) {
      for (int32_t at = start_[group] + 1; at < start_[group + 1]; ++at) {
        heads[members_[at]] = members_[at - 1];
      }
    }
  }

 private:
  static constexpr size_t kTokensPerPoll = 1024;
  static constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;  // spreads hashes over the slots

  std::vector<int32_t> first_, start_, members_;
};

}  // namespace sl
