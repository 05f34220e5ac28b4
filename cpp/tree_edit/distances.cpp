#include "tree_edit/distances.h"

#include <algorithm>
#include <deque>

#include "support/parallel.h"
#include "tree_edit/top_down.h"
#include "tree_edit/unit_solver.h"

namespace sl {
namespace {

int64_t count_edges_only_in(Heads a, Heads b) {
  const auto shared = int32_t(std::min(a.size, b.size));
  int32_t count = 0;
  for (int32_t node = 0; node < shared; ++node) {
    const int32_t head = a[node];
    const int32_t other = b[node];  // read either way, so that the loop vectorises
    if (head != node && head != other) ++count;
  }
  for (int32_t node = shared; size_t(node) < a.size; ++node) {
    if (a[node] != node) ++count;
  }
  return count;
}

// Pairs of `firsts` and `seconds`. pair_at(p) gives the two trees of out[p].
template <class PairAt>
void solve_pairs(const PreparedTrees& firsts, const PreparedTrees& seconds, size_t count,
                 PairAt pair_at, Distance distance, int64_t cutoff, int64_t* out, int threads,
                 Stop& stop) {
  constexpr int64_t kNeedsTables = -1;
  constexpr double kNanosecondsPerTask = 5e4;
  if (count == 0) return;
  const auto mean_size = [](const PreparedTrees& trees) {
    double nodes = 0;
    for (const PreparedTree* tree : trees) nodes += double(tree->size());
    return nodes / double(trees.size());
  };
  double nanoseconds_each = table_nanoseconds(mean_size(firsts), mean_size(seconds));
  if (distance == Distance::kEdges) nanoseconds_each = mean_size(firsts);
  threads = useful_threads(threads, nanoseconds_each * double(count));
  const size_t run = 1 + size_t(kNanosecondsPerTask / nanoseconds_each);
  std::deque<UnitSolver> solvers;
  const bool reuses_trees = count > firsts.size() + seconds.size();
  for (int worker = 0; worker < threads; ++worker) solvers.emplace_back(stop, reuses_trees);
  const auto for_each_pair = [&](int workers, auto solve) {
    parallel_for(runs_of(count, run), workers, stop, [&](size_t task, int worker) {
      for (size_t p = task * run; p < std::min(count, (task + 1) * run); ++p) {
        const auto [a, b] = pair_at(p);
        solve(solvers[worker], *a, *b, out[p]);
      }
    });
  };

  for_each_pair(threads, [&](UnitSolver& solver, PreparedTree& a, PreparedTree& b, int64_t& found) {
    const Heads x = a.tree().heads;
    const Heads y = b.tree().heads;
    if (distance == Distance::kZhangShasha) {
      found = solver.without_tables(a, b, cutoff).value_or(kNeedsTables);
    } else if (distance == Distance::kTopDown) {
      found = &a == &b ? 0 : std::min(top_down(a.tree(), b.tree(), stop), cutoff + 1);
    } else {
      found = count_edges_only_in(x, y) + count_edges_only_in(y, x);
    }
  });
  if (distance != Distance::kZhangShasha) return;
  const int with_room = threads_with_room(largest_size(firsts), largest_size(seconds), threads);
  for_each_pair(with_room,
                [&](UnitSolver& solver, PreparedTree& a, PreparedTree& b, int64_t& found) {
                  if (found == kNeedsTables) found = solver.with_tables(a, b, cutoff);
                });
}

}  // namespace

void tree_distances(const std::vector<LabelledTree>& trees, Pairs pairs, Distance distance,
                    int64_t* out, int threads, Stop& stop) {
  std::deque<PreparedTree> owned;
  PreparedTrees all;
  for (const LabelledTree& tree : trees) all.push_back(&owned.emplace_back(tree));
  const auto pair_at = [&](size_t p) { return std::pair(all[pairs[p][0]], all[pairs[p][1]]); };
  solve_pairs(all, all, pairs.size, pair_at, distance, kNoCutoff, out, threads, stop);
}

void distance_matrix(const PreparedTrees& firsts, const PreparedTrees& seconds, Distance distance,
                     int64_t cutoff, int64_t* out, int threads, Stop& stop) {
  const size_t columns = seconds.size();
  const bool is_symmetric = firsts == seconds;
  // In the lower half, a tree meets itself, which costs nothing.
  const auto pair_at = [&](size_t p) {
    const size_t row = p / columns;
    return std::pair(firsts[row], seconds[is_symmetric ? std::max(row, p % columns) : p % columns]);
  };
  solve_pairs(firsts, seconds, firsts.size() * columns, pair_at, distance, cutoff, out, threads,
              stop);
  for (size_t row = 0; is_symmetric && row < columns; ++row) {
    stop.check();
    for (size_t column = 0; column < row; ++column) {
      out[row * columns + column] = out[column * columns + row];
    }
  }
}

std::vector<std::array<int32_t, 2>> edges_only_in(Heads a, Heads b) {
  std::vector<std::array<int32_t, 2>> edges;
  for (int32_t node = 0; size_t(node) < a.size; ++node) {
    if (a[node] != node && (size_t(node) >= b.size || a[node] != b[node])) {
      edges.push_back({node, a[node]});
    }
  }
  return edges;
}

}  // namespace sl
