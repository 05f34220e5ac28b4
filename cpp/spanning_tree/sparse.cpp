#include "spanning_tree/sparse.h"

#include <array>
#include <cstring>
#include <limits>
#include <tuple>

#include "support/buffer.h"
#include "support/disjoint_sets.h"
#include "support/span.h"

namespace sl {
namespace {

constexpr size_t kEdgesPerPoll = 1 << 18;
constexpr size_t kCheapEdgesPerNode = 2;
constexpr size_t kSampledCosts = 1024;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// About the cost up to which there are kCheapEdgesPerNode edges for each node.
double highest_cheap_cost(const EdgeList& edges) {
  const size_t wanted = kCheapEdgesPerNode * edges.nodes;
  if (edges.count <= std::max(wanted, kSampledCosts)) return kInfinity;
  std::vector<double> sample;
  for (size_t e = 0; e < edges.count; e += edges.count / kSampledCosts + 1) {
    if (edges.heads[e] != edges.dependents[e]) sample.push_back(edges.scores[e]);
  }
  if (sample.empty()) return kInfinity;
  const auto quantile = sample.begin() + sample.size() * wanted / edges.count;
  std::nth_element(sample.begin(), quantile, sample.end());
  return *quantile;
}

// Sorts edges by one 32-bit word after another: two of the cost, and then any of the nodes.
class EdgeSorter {
 public:
  struct Item {
    uint32_t word;
    int32_t place;
  };

  EdgeSorter(const EdgeList& edges, Ties ties, Stop& stop)
      : edges_(edges), words_(ties == Ties::kByNodes ? 4 : 2), stop_(stop) {}

  // It is stable. The depth of the recursion is the number of words.
  void sort(Span<Item> items, int word = 0) {
    for (size_t at = 0; at < items.size; ++at) {
      stop_.check_every(kEdgesPerPoll, at);
      items[at].word = word_of(items[at].place, word);
    }
    const auto by_word = [](Item a, Item b) { return a.word < b.word; };
    if (items.size <= kFewItems) {
      std::sort(items.begin(), items.end(), [](Item a, Item b) {
        return std::tie(a.word, a.place) < std::tie(b.word, b.place);
      });
    } else if (!std::is_sorted(items.begin(), items.end(), by_word)) {
      radix_sort(items);
    }
    for (size_t first = 0, end = 0; word + 1 < words_ && first < items.size; first = end) {
      stop_.check_every(kEdgesPerPoll, first);
      while (end < items.size && items[end].word == items[first].word) ++end;
      if (end - first > 1) sort({items.data + first, end - first}, word + 1);
    }
  }

 private:
  static constexpr size_t kFewItems = 128;
  static constexpr int kDigitBits = 8;

  uint32_t word_of(int32_t place, int word) const {
    if (word == 2) return uint32_t(std::min(edges_.heads[place], edges_.dependents[place]));
    if (word == 3) return uint32_t(std::max(edges_.heads[place], edges_.dependents[place]));
    // As integers, these bits rank as the costs do. Adding zero turns -0.0 into 0.0.
    const double cost = edges_.scores[place] + 0.0;
    uint64_t bits;
    std::memcpy(&bits, &cost, sizeof bits);
    bits ^= uint64_t(int64_t(bits) >> 63) | uint64_t{1} << 63;
    return uint32_t(word == 0 ? bits >> 32 : bits);
  }

  void radix_sort(Span<Item> items) {
    Item* from = items.data;
    Item* to = spare_.reserve(items.size);
    for (int shift = 0; shift < 32; shift += kDigitBits) {
      std::array<uint32_t, 1 << kDigitBits> starts = {};
      const auto digit = [&](Item item) { return uint8_t(item.word >> shift); };
      for (const Item item : Span<Item>{from, items.size}) ++starts[digit(item)];
      if (starts[digit(from[0])] == items.size) continue;
      std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0u);
      for (size_t at = 0; at < items.size; ++at) {
        stop_.check_every(kEdgesPerPoll, at);
        to[starts[digit(from[at])]++] = from[at];
      }
      std::swap(from, to);
    }
    if (from != items.data) std::copy_n(from, items.size, items.data);
  }

  const EdgeList& edges_;
  const int words_;
  Stop& stop_;
  Buffer<Item> spare_;
};

}  // namespace

std::vector<int32_t> sparse_spanning_forest(const EdgeList& edges, Ties ties, Stop& stop) {
  DisjointSets trees(edges.nodes);
  std::vector<int32_t> forest;
  forest.reserve(std::min(edges.nodes, edges.count));
  const auto take_in_order = [&](size_t count, auto place_at) {
    for (size_t at = 0; at < count && forest.size() + 1 < edges.nodes; ++at) {
      stop.check_every(kEdgesPerPoll, at);
      const int32_t place = place_at(at);
      if (trees.join(edges.heads[place], edges.dependents[place])) forest.push_back(place);
    }
  };
  const auto is_out_of_order = [](double cost, double next) { return !(cost <= next); };
  const double* end = edges.scores + edges.count;
  if (ties == Ties::kAsListed && std::adjacent_find(edges.scores, end, is_out_of_order) == end) {
    take_in_order(edges.count, [](size_t at) { return int32_t(at); });
    return forest;
  }

  const double limit = highest_cheap_cost(edges);
  EdgeSorter sorter(edges, ties, stop);
  Buffer<EdgeSorter::Item> buffer;
  EdgeSorter::Item* items = buffer.reserve(edges.count + 1);
  const auto take_those = [&](auto is_wanted) {
    size_t count = 0;
    for (size_t place = 0; place < edges.count; ++place) {
      stop.check_every(kEdgesPerPoll, place);
      items[count].place = int32_t(place);
      count += is_wanted(place) ? 1 : 0;
    }
    sorter.sort({items, count});
    take_in_order(count, [&](size_t at) { return items[at].place; });
  };
  take_those([&](size_t place) { return edges.scores[place] <= limit; });
  if (limit == kInfinity || forest.size() + 1 == edges.nodes) return forest;
  // The cheap edges now all lie within a tree.
  std::vector<int32_t> tree_of(edges.nodes);
  for (int32_t node = 0; size_t(node) < edges.nodes; ++node) tree_of[node] = trees.leader(node);
  take_those([&](size_t place) {
    return tree_of[edges.heads[place]] != tree_of[edges.dependents[place]];
  });
  return forest;
}

}  // namespace sl
