#include <cmath>
#include <numeric>
#include <optional>

#include "bindings/bindings.h"
#include "spanning_tree/dense.h"
#include "spanning_tree/edge.h"
#include "spanning_tree/sparse.h"

namespace sl {
namespace {

template <class T>
py::tuple dense(const py::array_t<T, 0>& weights, const Array<int64_t>& lengths, double sign,
                int threads) {
  return solve_graphs(weights, [&](const auto& graphs, int32_t* heads, double* totals, Stop& stop) {
    dense_spanning_forests(graphs, lengths.data(), sign, heads, totals, threads, stop);
  });
}

py::tuple sparse(const Array<int32_t>& a, const Array<int32_t>& b, const Array<double>& costs,
                 size_t nodes, bool ties_as_listed) {
  const EdgeList edges{a.data(), b.data(), costs.data(), size_t(costs.size()), nodes};
  Array<int32_t> heads(nodes);
  int32_t* heads_out = heads.mutable_data();
  const std::vector<int32_t> places = interruptible([&](Stop& stop) {
    const Ties ties = ties_as_listed ? Ties::kAsListed : Ties::kByNodes;
    std::vector<int32_t> chosen = sparse_spanning_forest(edges, ties, stop);
    std::vector<Edge> forest;
    for (int32_t e : chosen) forest.emplace_back(0, edges.heads[e], edges.dependents[e]);
    root_forest(forest, nodes, heads_out, nullptr);
    return chosen;
  });
  return py::make_tuple(heads, Array<int32_t>(py::ssize_t(places.size()), places.data()));
}

// Lists a CSR matrix's rows and columns. False if it is malformed, or if a row is not in order.
template <class Index>
bool list_entries(Span<const Index> starts, Span<const Index> columns, int32_t* row_of,
                  int32_t* column_of) {
  const size_t nodes = starts.size - 1;
  if (starts[0] != 0 || size_t(starts[nodes]) != columns.size ||
      !std::is_sorted(starts.begin(), starts.end()))
    return false;
  bool is_sound = true;
  for (size_t row = 0; row < nodes; ++row) {
    Index least = 0;
    for (Index at = starts[row], end = starts[row + 1]; at < end; ++at) {
      is_sound &= columns[at] >= least;
      least = columns[at];
      row_of[at] = int32_t(row);
      column_of[at] = int32_t(least);
    }
    is_sound &= size_t(least) < nodes;
  }
  return is_sound;
}

// The forest of a CSR matrix as another, without its zeros: the data, the columns and the rows'
// starts. Nothing unless `list_entries` takes it.
template <class Index>
std::optional<py::tuple> of_csr(const Array<double>& costs, const Array<Index>& columns,
                                const Array<Index>& starts) {
  const auto count = size_t(costs.size());
  if (starts.size() < 2 || size_t(columns.size()) != count) return {};
  const auto nodes = size_t(starts.size() - 1);
  Buffer<int32_t> ends;
  int32_t* row_of = ends.reserve(2 * count);
  const EdgeList edges{row_of, row_of + count, costs.data(), count, nodes};
  std::vector<char> is_kept(count);
  size_t kept = 0;
  const bool is_sound = interruptible([&](Stop& stop) {
    if (!list_entries<Index>({starts.data(), nodes + 1}, {columns.data(), count}, row_of,
                             row_of + count))
      return false;
    for (size_t at = 0; at < count; ++at) {
      if (std::isnan(edges.scores[at]) && edges.heads[at] != edges.dependents[at]) {
        throw std::invalid_argument("csgraph stores NaN as the weight of an edge");
      }
    }
    for (const int32_t place : sparse_spanning_forest(edges, Ties::kAsListed, stop)) {
      is_kept[place] = edges.scores[place] != 0;
      kept += is_kept[place];
    }
    return true;
  });
  if (!is_sound) return {};

  Array<double> kept_costs(kept);
  Array<int32_t> kept_columns(kept), kept_starts(nodes + 1);
  double* cost = kept_costs.mutable_data();
  int32_t* column = kept_columns.mutable_data();
  int32_t* start = kept_starts.mutable_data();
  std::fill_n(start, nodes + 1, 0);
  for (size_t place = 0; place < count; ++place) {
    if (!is_kept[place]) continue;
    *cost++ = edges.scores[place];
    *column++ = edges.dependents[place];
    ++start[edges.heads[place] + 1];
  }
  std::partial_sum(start, start + nodes + 1, start);
  return py::make_tuple(kept_costs, kept_columns, kept_starts);
}

}  // namespace

void bind_spanning_tree(py::module_& module) {
  module.def("dense_spanning_forests", dense<float>, "weights"_a, "lengths"_a, "sign"_a,
             "threads"_a);
  module.def("dense_spanning_forests", dense<double>, "weights"_a, "lengths"_a, "sign"_a,
             "threads"_a);
  module.def("csr_spanning_forest", of_csr<int32_t>, "costs"_a, "columns"_a, "starts"_a);
  module.def("csr_spanning_forest", of_csr<int64_t>, "costs"_a, "columns"_a, "starts"_a);
  module.def("sparse_spanning_forest", sparse, "a"_a, "b"_a, "costs"_a, "nodes"_a,
             "ties_as_listed"_a);
}

}  // namespace sl
