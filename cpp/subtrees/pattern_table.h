// Counts of patterns, keyed on their supporting layers, their size and their taken nodes.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "support/stop.h"

namespace sl {

constexpr size_t kBitsPerWord = 64;

template <size_t kWords>
struct LayerSet {
  std::array<uint64_t, kWords> words{};

  static uint64_t bit(size_t layer) { return uint64_t{1} << (layer % kBitsPerWord); }
  void add(size_t layer) { words[layer / kBitsPerWord] |= bit(layer); }
  bool has(size_t layer) const { return (words[layer / kBitsPerWord] & bit(layer)) != 0; }
  bool contains(const LayerSet& other) const { return (*this & other) == other; }

  int count() const {
    int total = 0;
    for (uint64_t x : words) {
      // Spelled out: without the POPCNT instruction the builtin is a library call. The lines
      // count the bits of each pair, then of each four, and then add up the bytes.
      x -= x >> 1 & 0x5555555555555555;
      x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
      total += int(((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
    }
    return total;
  }

  bool has_at_least(int members) const {
    if (members != 2) return count() >= members;
    // The default support, which needs no count: two bits in one word, or one each in two.
    uint64_t past_lowest = 0;
    int occupied = 0;
    for (uint64_t x : words) {
      past_lowest |= x & (x - 1);
      if (x != 0) ++occupied;
    }
    return past_lowest != 0 || occupied > 1;
  }

  // The largest difference between consecutive members.
  int absence() const {
    int longest = 0;
    int previous = -1;
    for (size_t w = 0; w < kWords; ++w) {
      for (uint64_t x = words[w]; x != 0; x &= x - 1) {  // over the set bits
        const int layer = int(kBitsPerWord * w) + __builtin_ctzll(x);
        if (previous >= 0 && layer - previous > longest) longest = layer - previous;
        previous = layer;
      }
    }
    return longest;
  }

  // Whether this set has the lowest layer in which the two differ.
  bool precedes(const LayerSet& other) const {
    for (size_t w = 0; w < kWords; ++w) {
      const uint64_t differ = words[w] ^ other.words[w];
      const uint64_t lowest_bit = differ & -differ;
      if (differ != 0) return (words[w] & lowest_bit) != 0;
    }
    return false;
  }

  LayerSet operator&(LayerSet other) const {
    for (size_t w = 0; w < kWords; ++w) other.words[w] &= words[w];
    return other;
  }
  bool operator==(const LayerSet& other) const {
    uint64_t differ = 0;
    for (size_t w = 0; w < kWords; ++w) differ |= words[w] ^ other.words[w];
    return differ == 0;
  }
};

template <size_t kWords>
struct Entry {
  LayerSet<kWords> layers;
  double count;  // exact below 2^53; reduced if there is a modulus
  int size;
  int taken;  // the nodes that earlier results of a search for distinct patterns have too
};

// A distinct pattern shares under half of its nodes with those before it.
constexpr int most_taken(int size) { return (size - 1) / 2; }

// In order of size.
template <size_t kWords>
using Table = std::vector<Entry<kWords>>;

// Multiplies tables: a pattern from each, joined, is supported by the layers that support both.
template <size_t kWords>
class TableProduct {
 public:
  // `modulus` is 0, or below 2^26 so that products stay exact in a double.
  TableProduct(int max_size, int min_support, uint32_t modulus, Stop& stop)
      : max_size_(max_size), min_support_(min_support), modulus_(modulus), stop_(stop) {}

  // With `complete`, patterns of the largest size are added to it and left out of the table. They
  // are most of all, and nothing is built on them.
  Table<kWords> operator()(const Table<kWords>& a, const Table<kWords>& b,
                           double* complete = nullptr) {
    found_.clear();
    rehash(a.size() + b.size());
    for (const auto& x : a) {
      for (const auto& y : b) {
        if (x.size + y.size > max_size_) break;
        const LayerSet<kWords> layers = x.layers & y.layers;
        if (!layers.has_at_least(min_support_)) continue;
        if (x.taken + y.taken > most_taken(max_size_)) continue;
        if (complete && x.size + y.size == max_size_) {
          *complete = sum(*complete, x.count * y.count);
        } else {
          add({layers, x.count * y.count, x.size + y.size, x.taken + y.taken});
        }
      }
      charge(b.size());
    }
    // A counting sort by size.
    std::vector<size_t> next(max_size_ + 2);
    for (const auto& entry : found_) ++next[entry.size + 1];
    for (int size = 0; size < max_size_; ++size) next[size + 1] += next[size];
    Table<kWords> sorted(found_.size());
    for (const auto& entry : found_) sorted[next[entry.size]++] = entry;
    return sorted;
  }

  // Also polls for Ctrl-C.
  void charge(size_t steps) {
    steps_ += steps;
    if (steps_ < next_check_) return;
    next_check_ = steps_ + kStepsPerPoll;
    stop_.check();
    if (steps_ > kMaxSteps || found_.size() > kMaxEntries) refuse();
  }

  static constexpr uint64_t kMaxSteps = 10'000'000'000;
  static constexpr uint64_t kMaxEntries = 800'000'000 / sizeof(Entry<kWords>);

  [[noreturn]] static void refuse() {
    throw std::length_error(
        "these trees support patterns in too many different sets of layers; raise min_support, "
        "or use a smaller size or fewer layers");
  }

 private:
  static constexpr uint64_t kStepsPerPoll = 1 << 18;
  static constexpr uint64_t kSizeMixer = 0xC2B2AE3D27D4EB4F;
  static constexpr uint64_t kWordMixer = 0x9E3779B97F4A7C15;
  static constexpr size_t kFewestSlots = 16;

  // The slot that holds this key, or the empty one where it belongs.
  size_t slot_of(const Entry<kWords>& key) const {
    uint64_t hash = uint64_t(key.size + key.taken * max_size_) * kSizeMixer;
    for (uint64_t word : key.layers.words) hash = (hash ^ word ^ (word >> 32)) * kWordMixer;
    const size_t mask = slots_.size() - 1;
    for (size_t slot = (hash >> 32) & mask;; slot = (slot + 1) & mask) {
      if (slots_[slot] == 0) return slot;
      const Entry<kWords>& entry = found_[slots_[slot] - 1];
      if (entry.size == key.size && entry.layers == key.layers && entry.taken == key.taken)
        return slot;
    }
  }

  // Leaves the slots at most a quarter full. They grow again at a half.
  void rehash(size_t entries) {
    size_t slots = kFewestSlots;
    while (slots < 4 * entries) slots *= 2;
    slots_.assign(slots, 0);
    for (size_t e = 0; e < found_.size(); ++e) {
      slots_[slot_of(found_[e])] = uint32_t(e + 1);
    }
  }

  double sum(double a, double b) const {
    return modulus_ ? double(uint64_t(a + b) % modulus_) : a + b;
  }

  void add(const Entry<kWords>& entry) {
    uint32_t& held = slots_[slot_of(entry)];
    if (held == 0) {
      found_.push_back({entry.layers, 0, entry.size, entry.taken});
      held = uint32_t(found_.size());
    }
    double& total = found_[held - 1].count;
    total = sum(total, entry.count);
    if (2 * found_.size() > slots_.size()) rehash(found_.size());
  }

  const int max_size_, min_support_;
  const uint32_t modulus_;
  Stop& stop_;
  uint64_t steps_ = 0, next_check_ = 0;
  Table<kWords> found_;
  std::vector<uint32_t> slots_;  // an index into found_ plus 1, or 0 if empty
};

}  // namespace sl
