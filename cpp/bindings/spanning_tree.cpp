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

}  // namespace

void bind_spanning_tree(py::module_& module) {
  module.def("dense_spanning_forests", dense<float>, "weights"_a, "lengths"_a, "sign"_a,
             "threads"_a);
  module.def("dense_spanning_forests", dense<double>, "weights"_a, "lengths"_a, "sign"_a,
             "threads"_a);
  module.def("sparse_spanning_forest", sparse, "a"_a, "b"_a, "costs"_a, "nodes"_a,
             "ties_as_listed"_a);
}

}  // namespace sl
