#include "clustering/single_linkage.h"

#include "spanning_tree/prim.h"
#include "support/disjoint_sets.h"
#include "support/parallel.h"

namespace sl {
namespace {

constexpr size_t kRowsPerPoll = 16;
constexpr double kNanosecondsPerEntry = 3;

// Reads the entries of a row for which `others` lists the columns before the diagonal, and all
// those after it. In a triangle, each of the former lies in a cache line of its own.
template <class T>
void read_row(const Distances<T>& distances, size_t point, const std::vector<int32_t>& others,
              T* row) {
  const size_t n = distances.points;
  if (!distances.is_condensed) {
    std::copy_n(distances.data + ptrdiff_t(point) * distances.stride, n, row);
  } else {
    const auto start_of = [&](size_t first) { return first * (2 * n - first - 1) / 2; };
    for (const size_t other : others) {
      if (other >= point) break;
      row[other] = distances.data[start_of(other) + point - other - 1];
    }
    std::copy_n(distances.data + start_of(point), n - point - 1, row + point + 1);
  }
  row[point] = 0;
}

}  // namespace

template <class T>
void tree_of_distances(const Distances<T>& distances, size_t min_samples, int32_t* heads,
                       double* costs, int threads, Stop& stop) {
  const size_t n = distances.points;
  std::vector<int32_t> outside(n);  // the points that the tree has not reached
  std::iota(outside.begin(), outside.end(), 0);
  threads = useful_threads(threads, kNanosecondsPerEntry * double(n) * double(n));
  std::vector<std::vector<T>> rows(threads, std::vector<T>(n));
  std::vector<T> cores(n);
  parallel_for(min_samples > 1 ? n : 0, threads, stop, [&](size_t point, int worker) {
    std::vector<T>& row = rows[worker];
    read_row(distances, point, outside, row.data());
    std::partial_sort(row.begin(), row.begin() + min_samples, row.end());
    cores[point] = std::max(row[min_samples - 1], T{0});
  });

  PrimSteps<T> steps;
  steps.reset(int32_t(n));
  T* row = rows[0].data();
  for (size_t step = 0; step < n; ++step) {
    stop.check_every(kRowsPerPoll, step);
    const auto [point, head, cost] = steps.take();
    heads[point] = head;
    costs[point] = head == point ? 0 : cost;
    outside.erase(std::lower_bound(outside.begin(), outside.end(), point));
    read_row(distances, point, outside, row);
    const T own = cores[point];
    for (size_t other = 0; other < n; ++other)
      row[other] = std::max(std::max(row[other], own), cores[other]);
    steps.offer(point, row, 1);
  }
}

template void tree_of_distances(const Distances<float>&, size_t, int32_t*, double*, int, Stop&);
template void tree_of_distances(const Distances<double>&, size_t, int32_t*, double*, int, Stop&);

void linkage_matrix(Heads heads, const double* costs, double* out) {
  const size_t n = heads.size;
  std::vector<Edge> edges;
  for (int32_t point = 1; size_t(point) < n; ++point)
    edges.emplace_back(costs[point], point, heads[point]);
  std::sort(edges.begin(), edges.end());
  DisjointSets sets(n);
  // By leader. Points are the first clusters, and each merge makes the next.
  std::vector<double> cluster(n), size(n, 1);
  std::iota(cluster.begin(), cluster.end(), 0);
  for (size_t merge = 0; merge < edges.size(); ++merge, out += 4) {
    const int32_t a = sets.leader(edges[merge].low);
    const int32_t b = sets.leader(edges[merge].high);
    out[0] = std::min(cluster[a], cluster[b]);
    out[1] = std::max(cluster[a], cluster[b]);
    out[2] = edges[merge].cost;
    out[3] = size[a] + size[b];
    sets.join(a, b);
    cluster[sets.leader(a)] = double(n + merge);
    size[sets.leader(a)] = out[3];
  }
}

}  // namespace sl
