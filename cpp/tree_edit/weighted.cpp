#include "tree_edit/weighted.h"

#include "support/parallel.h"
#include "tree_edit/limits.h"
#include "tree_edit/suffix_distances.h"

namespace sl {
namespace {

constexpr size_t kPairsAtOnce = 1 << 20;
constexpr size_t kPairsPerPoll = 1024;

// Each edit of the string of labels takes an edit of the tree. The bound that this gives spares the
// bands that are too narrow, and has trees that are far apart refused at once.
double least_distance(const CostedTree& a, const CostedTree& b, const Renames& renames,
                      Stop& stop) {
  // The strings take the square of their edits in time, and so far less than a band of that width.
  constexpr double kMostEdits = 4000;
  constexpr double kEditsPerNode = 0.1;
  constexpr size_t kFewNodes = 500;
  const size_t nodes = std::min(a.sides[0].size(), b.sides[0].size());
  const double cheapest = std::min({renames.least(), a.cheapest[1], b.cheapest[1]});
  if (nodes <= kFewNodes || cheapest == 0 || cheapest == kInfiniteCost) return 0;
  SuffixDistances strings;
  strings.reset(a.sides[0].labels, b.sides[0].labels);
  strings.reach_start(int32_t(std::min(kEditsPerNode * double(nodes), kMostEdits)), stop);
  return cheapest * std::max(strings.beyond() - 1, 0);
}

BandSearch search_of(const CostedTree& a, const CostedTree& b, Renames& renames, double cutoff,
                     Stop& stop) {
  const AskedRenames* asked = renames.asked();
  const bool may_ask_too_many = asked && asked->all_pairs() > AskedRenames::kMostPairs;
  const double most_pairs = may_ask_too_many ? double(AskedRenames::kMostPairs) : kInfiniteCost;
  // A cutoff sets the band, which may then be narrower than the strings are far apart.
  const double least = cutoff == kInfiniteCost ? least_distance(a, b, renames, stop) : 0;
  return {a, b, {cutoff, least}, most_pairs};
}

// Solves the next band of each search.
void step_each(const std::vector<BandSearch*>& searches, Renames& renames, Mapping* mapping,
               int threads, Stop& stop) {
  double cells = 0;
  double most_bytes = 1;
  for (const BandSearch* search : searches) {
    cells += search->cells();
    most_bytes = std::max(most_bytes, search->bytes());
  }
  if (AskedRenames* asked = renames.asked()) {
    for (size_t at = 0; at < searches.size(); ++at) {
      stop.check_every(kPairsPerPoll, at);
      searches[at]->want_renames(*asked, stop);
    }
    asked->ask();
  }
  threads = int(std::clamp(kMaxBytesOfAllTables / most_bytes, 1.0, double(threads)));
  parallel_for(searches.size(), useful_threads(threads, cells * kNanosecondsPerBandCell), stop,
               [&](size_t at, int) { searches[at]->step(renames, stop, mapping); });
}

// The narrow bands go first, since they tell which pairs are past the limits.
void finish(std::vector<BandSearch>& searches, Renames& renames, Mapping* mapping, int threads,
            Stop& stop) {
  while (true) {
    std::vector<BandSearch*> trying, last;
    for (BandSearch& search : searches) {
      search.check_limits();
      if (!search.is_done()) (search.is_last() ? last : trying).push_back(&search);
    }
    if (trying.empty()) return step_each(last, renames, mapping, threads, stop);
    step_each(trying, renames, mapping, threads, stop);
  }
}

std::vector<CostedTree> with_costs(const std::vector<WeightedTree>& trees, Stop& stop) {
  std::vector<CostedTree> costed;
  costed.reserve(trees.size());
  for (const auto& [tree, costs] : trees) {
    stop.check();
    costed.emplace_back(tree, costs);
  }
  return costed;
}

}  // namespace

void weighted_distances(const std::vector<WeightedTree>& firsts,
                        const std::vector<WeightedTree>& seconds, Renames& renames, double cutoff,
                        double* out, int threads, Stop& stop) {
  const std::vector<CostedTree> rows = with_costs(firsts, stop);
  const std::vector<CostedTree> columns = with_costs(seconds, stop);
  const size_t count = rows.size() * columns.size();
  for (size_t first = 0; first < count; first += kPairsAtOnce) {
    std::vector<BandSearch> searches;
    for (size_t pair = first; pair < std::min(count, first + kPairsAtOnce); ++pair) {
      stop.check_every(kPairsPerPoll, pair);
      searches.push_back(search_of(rows[pair / columns.size()], columns[pair % columns.size()],
                                   renames, cutoff, stop));
    }
    finish(searches, renames, nullptr, threads, stop);
    for (const BandSearch& search : searches) *out++ = search.distance();
  }
}

double weighted_mapping(const WeightedTree& a, const WeightedTree& b, Renames& renames,
                        Mapping& mapping, Stop& stop) {
  const std::vector<CostedTree> trees = with_costs({a, b}, stop);
  std::vector<BandSearch> searches = {search_of(trees[0], trees[1], renames, kInfiniteCost, stop)};
  finish(searches, renames, &mapping, 1, stop);
  return searches[0].distance();
}

}  // namespace sl
