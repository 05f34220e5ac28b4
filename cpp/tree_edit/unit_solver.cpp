#include "tree_edit/unit_solver.h"

#include <cmath>

#include "tree_edit/banded.h"
#include "tree_edit/distances.h"
#include "tree_edit/small.h"
#include "tree_edit/unit_mapping.h"

namespace sl {
namespace {

// Each takes up to about a gigabyte.
constexpr Effort kMostEffort = {10'000, 10'000'000};
constexpr size_t kLeastStates = 256;
constexpr double kNanosecondsPerDiagonal = 3;
constexpr double kNanosecondsPerState = 100;
// Shares of the tables' time. Unrelated trees pay only the first, since their strings are far
// apart.
constexpr double kShareForStrings = 0.007;
constexpr double kShareForStringsWithCutoff = 0.3;
constexpr double kShareForStates = 0.2;
constexpr double kShareForBands = 0.08;
// The search and the bands take turns, each time with this many times the effort.
constexpr size_t kEffortGrowth = 8;
// Below this many pairs of nodes, no shape makes the tables slow, or takes them past the limits.
constexpr double kFewNodePairs = 1e4;
// Shapes such as zigzags take the tables so many times as long as usual, and earn a second search.
constexpr double kAwkwardShape = 8;
// How many times as long the whole table takes if it must give the mapping too.
constexpr double kMappingOverDistance = 3;

Effort effort_beside(double nanoseconds, int64_t cutoff) {
  const auto edits_for = [&](double share) {
    const double edits = std::sqrt(share * nanoseconds / kNanosecondsPerDiagonal);
    return int32_t(std::min<double>(edits, kMostEffort.edits));
  };
  const bool can_decide_cutoff = cutoff <= edits_for(kShareForStringsWithCutoff);
  const double states = kShareForStates * nanoseconds / kNanosecondsPerState;
  return {can_decide_cutoff ? int32_t(cutoff) : edits_for(kShareForStrings),
          size_t(std::clamp<double>(states, kLeastStates, kMostEffort.states))};
}

bool are_small(const PreparedTree& a, const PreparedTree& b) {
  return std::max(a.size(), b.size()) <= kSmallTree;
}

double node_pairs(const PreparedTree& a, const PreparedTree& b) {
  return double(a.size()) * double(b.size());
}

}  // namespace

// The bands of one pair with unit costs.
struct UnitSolver::Bands {
  Bands(const PreparedTree& a, const PreparedTree& b, BandSearch::Bounds bounds)
      : first(a.tree(), nullptr), second(b.tree(), nullptr), search(first, second, bounds) {}

  // Goes on while the next band takes no longer than this. Returns whether it is done.
  bool solve_within(double nanoseconds, Mapping* mapping, Stop& stop) {
    while (!search.is_done() && search.is_within_limits() &&
           search.cells() * kNanosecondsPerBandCell <= nanoseconds) {
      search.step(renames, stop, mapping);
    }
    return search.is_done();
  }

  const CostedTree first, second;
  ConstantRenames renames{1};
  BandSearch search;
};

// Tries the search and the bands, each for its share of the tables' `nanoseconds`.
std::optional<int64_t> UnitSolver::shortcuts(PreparedTree& a, PreparedTree& b, int64_t cutoff,
                                             double nanoseconds, Mapping* mapping) {
  const Effort most = effort_beside(nanoseconds, cutoff);
  std::optional<Bands> bands;
  for (size_t states = std::max(a.size() + b.size(), kLeastStates);; states *= kEffortGrowth) {
    const bool is_last = 2 * states >= most.states;
    const Effort effort{most.edits, is_last ? most.states : states};
    const std::optional<int64_t> found = search_.distance(a, b, cutoff, effort, stop_);
    if (found && mapping) *mapping = search_.mapping();
    if (found || !search_.has_close_strings() || node_pairs(a, b) < kFewNodePairs) return found;

    if (!bands)
      bands.emplace(a, b, BandSearch::Bounds{double(cutoff), double(search_.least_distance())});
    const double turn = kEffortGrowth * kNanosecondsPerState * double(states);
    const double allowed = kShareForBands * nanoseconds;
    if (bands->solve_within(is_last ? allowed : std::min(turn, allowed), mapping, stop_)) {
      const double distance = bands->search.distance();
      return distance <= double(cutoff) ? int64_t(distance) : cutoff + 1;
    }
    if (is_last) return {};
  }
}

std::optional<int64_t> UnitSolver::search(PreparedTree& a, PreparedTree& b, int64_t cutoff,
                                          Mapping* mapping) {
  const double usual = table_nanoseconds(a.size(), b.size());
  std::optional<int64_t> found = shortcuts(a, b, cutoff, usual, mapping);
  if (found || node_pairs(a, b) < kFewNodePairs) return found;
  const EditPlan tables = cheapest_plan(a.for_tables(), b.for_tables());
  if (!is_within_limits(tables)) {
    found = shortcuts(a, b, cutoff, kInfiniteCost, mapping);
  } else if (tables.steps > kAwkwardShape * usual) {
    found = shortcuts(a, b, cutoff, tables.steps, mapping);
  }
  if (!found) check_limits(tables);
  return found;
}

std::optional<int64_t> UnitSolver::without_tables(PreparedTree& a, PreparedTree& b,
                                                  int64_t cutoff) {
  if (std::abs(int64_t(a.size()) - int64_t(b.size())) > cutoff) return cutoff + 1;
  if (&a == &b || a == b) return 0;
  const bool has_useful_cutoff = cutoff <= int64_t(a.size() + b.size()) / 4;
  if (node_pairs(a, b) < kFewNodePairs && !has_useful_cutoff) return {};
  return search(a, b, cutoff, nullptr);
}

int64_t UnitSolver::with_tables(PreparedTree& a, PreparedTree& b, int64_t cutoff) {
  if (are_small(a, b) && !reuses_trees_) {
    return std::min(small_zhang_shasha(a.tree(), b.tree()), cutoff + 1);
  }
  const EditPlan chosen = plan(a.for_tables(), b.for_tables());
  return zhang_shasha(chosen, is_worth_a_corridor(chosen), cutoff, tables_, stop_);
}

int64_t UnitSolver::mapping(PreparedTree& a, PreparedTree& b, Mapping& mapping) {
  if (node_pairs(a, b) < kFewNodePairs) return unit_mapping(a, b, mapping, stop_);
  if (const std::optional<int64_t> found = search(a, b, kNoCutoff, &mapping)) return *found;
  // A mapping from the whole table is slow. A band may do, if a corridor tells how wide it must be.
  const double usual = kMappingOverDistance * table_nanoseconds(a.size(), b.size());
  const auto least = double(search_.least_distance());
  const auto bands_for = [&](double distance) {
    return Bands(a, b, {kInfiniteCost, distance, distance});
  };
  if (search_.has_close_strings() &&
      bands_for(least).search.cells() * kNanosecondsPerBandCell < usual) {
    const int64_t distance = with_tables(a, b, kNoCutoff);
    if (bands_for(double(distance)).solve_within(usual, &mapping, stop_)) return distance;
  }
  return unit_mapping(a, b, mapping, stop_);
}

size_t largest_size(const PreparedTrees& trees) {
  size_t nodes = 1;
  for (const PreparedTree* tree : trees) nodes = std::max(nodes, tree->size());
  return nodes;
}

int threads_with_room(size_t nodes_a, size_t nodes_b, int threads) {
  constexpr double kBytesPerNodePair = 2;
  const double bytes = kBytesPerNodePair * double(nodes_a) * double(nodes_b);
  return int(std::clamp(kMaxBytesOfAllTables / bytes, 1.0, double(threads)));
}

}  // namespace sl
