#include "arborescence/arborescence.h"

#include "arborescence/projective.h"
#include "arborescence/sparse.h"
#include "bindings/plain.h"

namespace sl {
namespace {

template <class T>
py::tuple solve(const py::array_t<T, 0>& scores, const Array<int64_t>& lengths, int32_t root,
                bool single, bool projective, int threads) {
  const auto kernel = projective ? max_projective_trees<T> : max_arborescences<T>;
  return solve_graphs(scores, [&](const auto& graphs, int32_t* heads, double* totals, Stop& stop) {
    kernel(graphs, lengths.data(), {root, single}, heads, totals, threads, stop);
  });
}

py::tuple solve_sparse(const Array<int32_t>& heads, const Array<int32_t>& dependents,
                       const Array<double>& scores, size_t nodes, int32_t root, bool single) {
  const EdgeList edges{heads.data(), dependents.data(), scores.data(), size_t(scores.size()),
                       nodes};
  Array<int32_t> chosen(nodes);
  int32_t* out = chosen.mutable_data();
  const double total = interruptible(
      [&](Stop& stop) { return max_sparse_arborescence(edges, {root, single}, out, stop); });
  return py::make_tuple(chosen, total);
}

// For one matrix. A graph without a tree is not plain either.
template <class T>
py::object solve_plain(py::handle value, Rooting rooting, bool transposed) {
  constexpr py::ssize_t kMaxPlainNodes = 1 << 12;
  const auto scores = py::reinterpret_borrow<py::array>(value);
  if (scores.ndim() != 2 || scores.shape(0) != scores.shape(1)) return py::none();
  const int64_t nodes = scores.shape(0);
  const ptrdiff_t head_stride = scores.strides(transposed ? 1 : 0) / ptrdiff_t(sizeof(T));
  const ptrdiff_t dependent_stride = scores.strides(transposed ? 0 : 1) / ptrdiff_t(sizeof(T));
  if (nodes < 1 || nodes > kMaxPlainNodes || rooting.root >= nodes) return py::none();
  if (head_stride != 1 && dependent_stride != 1) return py::none();
  const Graphs<T> graph{
      static_cast<const T*>(scores.data()), 1, size_t(nodes), 0, head_stride, dependent_stride};
  Array<int32_t> heads(nodes);
  int32_t* heads_out = heads.mutable_data();
  double total;
  try {
    interruptible(
        [&](Stop& stop) { max_arborescences(graph, &nodes, rooting, heads_out, &total, 1, stop); });
  } catch (const NoTree&) {
    return py::none();
  }
  return py::make_tuple(heads, total);
}

py::object plain_arborescence(py::handle scores, int32_t root, bool single, bool transposed) {
  if (is_plain_array<double>(scores))
    return solve_plain<double>(scores, {root, single}, transposed);
  if (is_plain_array<float>(scores)) return solve_plain<float>(scores, {root, single}, transposed);
  return py::none();
}

}  // namespace

void bind_arborescence(py::module_& module) {
  module.def("max_arborescences", solve<float>, "scores"_a, "lengths"_a, "root"_a, "single"_a,
             "projective"_a, "threads"_a);
  module.def("max_arborescences", solve<double>, "scores"_a, "lengths"_a, "root"_a, "single"_a,
             "projective"_a, "threads"_a);
  module.def("max_sparse_arborescence", solve_sparse, "heads"_a, "dependents"_a, "scores"_a,
             "nodes"_a, "root"_a, "single"_a);
  module.def("plain_arborescence", plain_arborescence, "scores"_a, "root"_a, "single"_a,
             "transposed"_a);
}

}  // namespace sl
