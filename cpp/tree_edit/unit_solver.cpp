#include "tree_edit/unit_solver.h"

#include <cmath>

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
constexpr double kShareForStates = 0.25;
// Below this many pairs of nodes, no shape makes the tables slow, or takes them past the limits.
constexpr double kFewNodePairs = 1e4;
// Shapes such as zigzags take the tables so many times as long as usual, and earn a second search.
constexpr double kAwkwardShape = 8;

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

std::optional<int64_t> UnitSolver::search(PreparedTree& a, PreparedTree& b, int64_t cutoff) {
  const double usual = table_nanoseconds(a.size(), b.size());
  const Effort effort = effort_beside(usual, cutoff);
  std::optional<int64_t> found = search_.distance(a, b, cutoff, effort, stop_);
  if (found || node_pairs(a, b) < kFewNodePairs) return found;
  const EditPlan tables = cheapest_plan(a.for_tables(), b.for_tables());
  const Effort more = is_within_limits(tables) ? effort_beside(tables.steps, cutoff) : kMostEffort;
  const bool is_awkward = !is_within_limits(tables) || tables.steps > kAwkwardShape * usual;
  if (is_awkward && (more.edits > effort.edits || more.states > effort.states)) {
    found = search_.distance(a, b, cutoff, more, stop_);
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
  return search(a, b, cutoff);
}

int64_t UnitSolver::with_tables(PreparedTree& a, PreparedTree& b, int64_t cutoff) {
  if (are_small(a, b) && !reuses_trees_) {
    return std::min(small_zhang_shasha(a.tree(), b.tree()), cutoff + 1);
  }
  const EditPlan chosen = plan(a.for_tables(), b.for_tables());
  return zhang_shasha(chosen, is_worth_a_corridor(chosen), cutoff, tables_, stop_);
}

int64_t UnitSolver::mapping(PreparedTree& a, PreparedTree& b, Mapping& mapping) {
  std::optional<int64_t> found;
  if (node_pairs(a, b) >= kFewNodePairs) found = search(a, b, kNoCutoff);
  if (!found) return unit_mapping(a, b, mapping, stop_);
  mapping = search_.mapping();
  return *found;
}

int threads_with_room(const PreparedTrees& firsts, const PreparedTrees& seconds, int threads) {
  constexpr double kBytesPerNodePair = 2;
  const auto largest = [](const PreparedTrees& trees) {
    size_t nodes = 1;
    for (const PreparedTree* tree : trees) nodes = std::max(nodes, tree->size());
    return double(nodes);
  };
  const double bytes = kBytesPerNodePair * largest(firsts) * largest(seconds);
  return int(std::clamp(kMaxBytesOfAllTables / bytes, 1.0, double(threads)));
}

}  // namespace sl
