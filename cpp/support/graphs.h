// A batch of dense graphs, and how it is shared between threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/buffer.h"
#include "support/parallel.h"

namespace sl {

// [graphs, head, dependent], with strides in elements. One of the last two strides is 1.
template <class T>
struct Graphs {
  const T* data;
  size_t count, nodes;  // nodes < 2^24
  ptrdiff_t graph_stride, head_stride, dependent_stride;
};

// A graph takes about a nanosecond an entry, and for each node as long as 50 entries.
inline double one_pass_nanoseconds(size_t nodes) { return (nodes + 50.0) * (nodes + 1); }

// Each thread gets a solver from `make`, whose solve(graph, nodes, heads) returns the total.
template <class T, class Make>
void solve_each_graph(const Graphs<T>& graphs, const int64_t* lengths, double nanoseconds_each,
                      Make make, int32_t* heads, double* totals, int threads, Stop& stop) {
  constexpr double kNanosecondsPerTask = 1e5;
  if (graphs.count == 1) {
    totals[0] = make().solve(0, int32_t(lengths[0]), heads);
    return;
  }
  threads = useful_threads(threads, nanoseconds_each * graphs.count);
  std::vector<decltype(make())> solvers;
  for (int worker = 0; worker < threads; ++worker) solvers.push_back(make());
  const size_t run = 1 + size_t(kNanosecondsPerTask / nanoseconds_each);
  parallel_for(runs_of(graphs.count, run), threads, stop, [&](size_t task, int worker) {
    for (size_t g = task * run; g < std::min(graphs.count, (task + 1) * run); ++g) {
      totals[g] = solvers[worker].solve(g, int32_t(lengths[g]), heads + g * graphs.nodes);
    }
  });
}

}  // namespace sl
