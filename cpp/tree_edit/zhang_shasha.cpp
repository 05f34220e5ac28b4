#include "tree_edit/zhang_shasha.h"

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "simd/dispatch.h"
#include "tree_edit/limits.h"
#include "tree_edit/score_tables.h"

namespace sl {
namespace {

using simd::kEditLanes;
using Block = IndexedTree::Block;

constexpr double kMaxSteps = 1e11;

// What a corridor costs in any case, and the share of the whole table's steps that this may be.
constexpr double kBoundCellsPerStep = 32;
constexpr double kStepsPerCorridorRow = 200;
constexpr double kShareForCorridor = 0.25;
// How far below the bound the first corridor reaches. If even that one is wide, it is no help.
constexpr double kSpareScorePerNode = 0.003;
constexpr double kWidestFirstCorridor = 0.25;

bool fits_16_bits(const IndexedTree& a, const IndexedTree& b) {
  return kScoreOfEqual * std::min(a.size(), b.size()) <= UINT16_MAX;
}

// One row of zeros, and a row per lane group for each depth of the stack of open paths.
double stack_rows(const IndexedTree& tree) {
  const double levels = double(tree.levels);
  return 1 + levels + levels * levels / (2 * kEditLanes);
}

// Calls use(tables) with tables whose cells are wide enough.
template <class Use>
int64_t with_tables(const EditPlan& plan, EditScratch& scratch, Stop& stop, Use use) {
  const simd::EditOps& ops = plan.columns->ops;
  return fits_16_bits(*plan.rows, *plan.columns)
             ? use(ScoreTables<uint16_t>(plan, ops.row16, scratch, stop))
             : use(ScoreTables<uint32_t>(plan, ops.row32, scratch, stop));
}

Corridor whole_table(const EditPlan& plan) {
  return {{uint32_t(plan.rows->size()), 0, uint32_t(plan.columns->size())}};
}

double share_of_table(const Corridor& corridor) {
  double cells = 0;
  uint32_t first_row = 0;
  for (const Stretch& stretch : corridor) {
    cells += double(stretch.end_row - first_row) * (stretch.end_column - stretch.first_column);
    first_row = stretch.end_row;
  }
  return cells / first_row / corridor.back().end_column;
}

// The best score if that is at least `wanted`, and otherwise some lower one. A narrow corridor
// gives a score that is nearly the best, and that decides how wide the corridor of a better one can
// be.
template <class Solve>
int64_t best_in_corridors(const EditPlan& plan, int64_t wanted, Stop& stop, Solve solve) {
  const BracketBound bound(*plan.rows, *plan.columns, stop);
  if (bound.most_score() < wanted) return 0;
  const auto spare = int64_t(kSpareScorePerNode * double(plan.rows->size()));
  const int64_t hoped = std::max(wanted, bound.most_score() - spare);
  const Corridor narrow = bound.corridor(hoped);
  if (hoped > wanted && share_of_table(narrow) > kWidestFirstCorridor &&
      is_worth_a_corridor(plan)) {
    return solve(whole_table(plan));
  }
  const int64_t found = solve(narrow);
  const int64_t better = std::max(wanted, found + 1);
  if (better >= hoped) return found;
  return std::max(found, solve(bound.corridor(better)));
}

EditPlan estimate(const IndexedTree& rows, const IndexedTree& columns) {
  const double n = double(rows.size());
  const double m = double(columns.size());
  const double kept = double(columns.kept_count + 1);
  const double cells =
      n * kept + stack_rows(rows) * double(columns.widest_block * columns.cells_per_column()) +
      m * double(rows.levels);
  const double cell_bytes = fits_16_bits(rows, columns) ? sizeof(uint16_t) : sizeof(uint32_t);
  const double forest_steps = rows.sweeps * columns.columns;
  const double subtree_steps = n * m / 2;
  return {&rows, &columns, forest_steps + subtree_steps, cells * cell_bytes};
}

}  // namespace

EditPlan cheapest_plan(const EditTree& a, const EditTree& b) {
  return std::min(
      {estimate(a.sides[0], b.sides[0]), estimate(b.sides[0], a.sides[0]),
       estimate(a.sides[1], b.sides[1]), estimate(b.sides[1], a.sides[1])},
      [](const EditPlan& x, const EditPlan& y) { return x.steps + x.bytes < y.steps + y.bytes; });
}

bool is_within_limits(const EditPlan& plan) {
  return plan.steps <= kMaxSteps && plan.bytes <= kMaxBytesOfAPair;
}

void check_limits(const EditPlan& plan) {
  if (is_within_limits(plan)) return;
  char message[400];
  std::snprintf(message, sizeof message,
                "these trees (%zu and %zu nodes) are not similar enough to be searched, and their "
                "edit distance needs %.1e steps and %.1f GB, past the limits of %.0e steps and "
                "%.0f GB; use a cutoff, fewer nodes, the top-down method or the edge edit distance",
                plan.rows->size(), plan.columns->size(), plan.steps, plan.bytes / kGigabyte,
                kMaxSteps, kMaxBytesOfAPair / kGigabyte);
  throw std::length_error(message);
}

EditPlan plan(EditTree& a, EditTree& b) {
  const EditPlan best = cheapest_plan(a, b);
  check_limits(best);
  for (EditTree* tree : {&a, &b}) {
    for (IndexedTree& side : tree->sides) {
      if (&side != best.columns) continue;
      const std::lock_guard<std::mutex> lock(tree->finishing);
      side.build_blocks();
    }
  }
  return best;
}

bool is_worth_a_corridor(const EditPlan& plan) {
  const double steps = BracketBound::cells(*plan.rows, *plan.columns) / kBoundCellsPerStep +
                       kStepsPerCorridorRow * double(plan.rows->size());
  return steps < kShareForCorridor * plan.steps;
}

int64_t zhang_shasha(const EditPlan& plan, bool in_corridor, int64_t cutoff, EditScratch& scratch,
                     Stop& stop) {
  const auto nodes = int64_t(plan.rows->size() + plan.columns->size());
  const int64_t score = with_tables(plan, scratch, stop, [&](auto tables) {
    const auto solve = [&](const Corridor& corridor) {
      return tables.best_score(corridor, [](size_t, const Block&, const auto*) {});
    };
    if (!in_corridor) return solve(whole_table(plan));
    return best_in_corridors(plan, nodes - cutoff, stop, solve);
  });
  return std::min(nodes - score, cutoff + 1);
}

template <class Score>
void subtree_scores(const EditPlan& plan, Score* out, Stop& stop) {
  const auto keep = [&](size_t i, const Block& block, const auto* scores) {
    Score* row = out + i * plan.columns->size();
    for (size_t slot = 0; slot < block.size(); ++slot) {
      row[block.positions[slot]] = Score(scores[slot]);
    }
  };
  EditScratch scratch;
  with_tables(plan, scratch, stop,
              [&](auto tables) { return tables.best_score(whole_table(plan), keep); });
}

template void subtree_scores(const EditPlan&, uint16_t*, Stop&);
template void subtree_scores(const EditPlan&, uint32_t*, Stop&);

}  // namespace sl
