#include "tree_edit/renames.h"

#include <limits>
#include <stdexcept>
#include <string>

namespace sl {
namespace {

constexpr double kUnwanted = -1;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr uint64_t kNoKey = UINT64_MAX;
constexpr size_t kFirstSlots = 1 << 12;
constexpr size_t kPairsAtOnce = 1 << 14;

}  // namespace

AskedRenames::AskedRenames(size_t rows, size_t columns, Ask ask)
    : rows_(rows), columns_(columns), ask_(std::move(ask)) {
  grow();
}

// Where a key is, or would go.
size_t AskedRenames::place_of(uint64_t key) const {
  if (keys_.empty()) return key;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const size_t mask = keys_.size() - 1;
  size_t at = (key * kGoldenRatio >> 32) & mask;
  while (keys_[at] != key && keys_[at] != kNoKey) at = (at + 1) & mask;
  return at;
}

void AskedRenames::grow() {
  const size_t slots = std::max(4 * keys_.size(), kFirstSlots);
  const bool is_dense = all_pairs() <= 2 * slots;
  std::vector<uint64_t> keys(is_dense ? 0 : slots, kNoKey);
  std::vector<double> costs(is_dense ? all_pairs() : slots, kUnwanted);
  keys.swap(keys_);
  costs.swap(costs_);
  for (size_t old = 0; old < keys.size(); ++old) {
    if (keys[old] == kNoKey) continue;
    const size_t at = place_of(keys[old]);
    if (!is_dense) keys_[at] = keys[old];
    costs_[at] = costs[old];
  }
}

double AskedRenames::between(int32_t a, int32_t b) {
  const double cost = costs_[place_of(a * columns_ + b)];
  return cost == kUnwanted ? kInfinity : cost;
}

void AskedRenames::want(int32_t a, int32_t b) {
  const uint64_t key = a * columns_ + b;
  const size_t at = place_of(key);
  if (costs_[at] != kUnwanted) return;
  if (wanted_ == kMostPairs) {
    throw std::length_error("the rename function would be called for over " +
                            std::to_string(kMostPairs) + " pairs, which is past the limit");
  }
  waiting_.push_back({a, b});
  ++wanted_;
  costs_[at] = kInfinity;
  if (!keys_.empty()) {
    keys_[at] = key;
    if (4 * wanted_ > 3 * keys_.size()) grow();
  }
  if (waiting_.size() >= kPairsAtOnce) ask();
}

// If the function throws, the pairs go on waiting.
void AskedRenames::ask() {
  if (waiting_.empty()) return;
  const std::vector<double> costs = ask_(waiting_);
  for (size_t at = 0; at < waiting_.size(); ++at) {
    costs_[place_of(waiting_[at][0] * columns_ + waiting_[at][1])] = costs.at(at);
  }
  waiting_.clear();
}

}  // namespace sl
