#include "tree_edit/distances.h"

#include <algorithm>

#include "support/parallel.h"
#include "tree_edit/top_down.h"
#include "tree_edit/zhang_shasha.h"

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

bool identical(const LabelledTree& a, const LabelledTree& b) {
  if (a.heads.size != b.heads.size) return false;
  for (int32_t node = 0; size_t(node) < a.heads.size; ++node) {
    if (a.heads[node] != b.heads[node] || a.label(node) != b.label(node)) return false;
  }
  return true;
}

void zhang_shasha_all(const std::vector<LabelledTree>& trees, Pairs pairs, int64_t* out,
                      int threads, Stop& stop) {
  std::vector<EditTree> indexed;
  for (const LabelledTree& tree : trees) {
    stop.check();
    indexed.emplace_back(tree);
  }
  struct Job {
    EditPlan plan;
    size_t pair;
  };
  std::vector<Job> jobs;
  double steps = 0;
  double bytes = 1;
  for (size_t p = 0; p < pairs.size; ++p) {
    stop.check();
    const auto [a, b] = pairs[p];
    out[p] = 0;
    if (identical(trees[a], trees[b])) continue;
    jobs.push_back({plan(indexed[a], indexed[b]), p});
    steps += jobs.back().plan.steps;
    bytes = std::max(bytes, jobs.back().plan.bytes);
  }
  const int tables = int(std::clamp(kMaxBytesOfAllTables / bytes, 1.0, double(threads)));
  threads = useful_threads(tables, steps);
  std::vector<Buffer<char>> scratch(threads);
  parallel_for(jobs.size(), threads, stop, [&](size_t job, int worker) {
    out[jobs[job].pair] = zhang_shasha(jobs[job].plan, scratch[worker], stop);
  });
}

}  // namespace

void tree_distances(const std::vector<LabelledTree>& trees, Pairs pairs, Distance distance,
                    int64_t* out, int threads, Stop& stop) {
  if (pairs.size == 0) return;
  if (distance == Distance::kZhangShasha) return zhang_shasha_all(trees, pairs, out, threads, stop);
  const bool edges = distance == Distance::kEdges;
  const double n = double(trees[0].heads.size);
  const double nanoseconds_per_pair = edges ? n / 2 : n * n / 4;
  threads = useful_threads(threads, double(pairs.size) * nanoseconds_per_pair);
  parallel_for(pairs.size, threads, stop, [&](size_t p, int) {
    const LabelledTree& a = trees[pairs[p][0]];
    const LabelledTree& b = trees[pairs[p][1]];
    out[p] = edges ? count_edges_only_in(a.heads, b.heads) + count_edges_only_in(b.heads, a.heads)
                   : top_down(a, b, stop);
  });
}

void check_unit_pairs(const std::vector<LabelledTree>& trees, size_t first_count, Stop& stop) {
  std::vector<EditTree> indexed(trees.begin(), trees.end());
  for (size_t a = 0; a < first_count; ++a) {
    stop.check();
    for (size_t b = first_count; b < trees.size(); ++b) {
      if (!identical(trees[a], trees[b])) plan(indexed[a], indexed[b]);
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
