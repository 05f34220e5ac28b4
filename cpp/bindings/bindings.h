// Shared by the binding files. Apart from those of plain.h, Python has checked all arguments.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "support/graphs.h"
#include "support/heads.h"
#include "support/stop.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace sl {

template <class T>
using Array = py::array_t<T, py::array::c_style>;

inline Heads as_heads(const Array<int32_t>& heads) { return {heads.data(), size_t(heads.size())}; }

inline Span<const std::array<int64_t, 2>> as_pairs(const Array<int64_t>& rows) {
  return {reinterpret_cast<const std::array<int64_t, 2>*>(rows.data()), size_t(rows.shape(0))};
}

inline Array<int32_t> as_rows(const std::vector<std::array<int32_t, 2>>& pairs) {
  return Array<int32_t>({pairs.size(), size_t{2}}, reinterpret_cast<const int32_t*>(pairs.data()));
}

// Runs kernel(stop) without the GIL. Ctrl-C ends it with KeyboardInterrupt.
template <class Kernel>
auto interruptible(Kernel&& kernel) {
  Stop stop([] {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  });
  const py::gil_scoped_release released;
  return kernel(stop);
}

// Calls kernel(graphs, heads, totals, stop) on scores [graphs, n, n], and returns those two arrays.
template <class T, class Kernel>
py::tuple solve_graphs(const py::array_t<T, 0>& scores, Kernel&& kernel) {
  const auto stride = [&](int axis) { return scores.strides(axis) / ptrdiff_t(sizeof(T)); };
  const Graphs<T> graphs{
      scores.data(), size_t(scores.shape(0)), size_t(scores.shape(1)), stride(0), stride(1),
      stride(2)};
  Array<int32_t> heads({graphs.count, graphs.nodes});
  Array<double> totals(scores.shape(0));
  int32_t* heads_out = heads.mutable_data();
  double* totals_out = totals.mutable_data();
  interruptible([&](Stop& stop) { kernel(graphs, heads_out, totals_out, stop); });
  return py::make_tuple(heads, totals);
}

void bind_arborescence(py::module_& module);
void bind_clustering(py::module_& module);
void bind_errors(py::module_& module);
void bind_edit_costs(py::module_& module);
void bind_forward_tree(py::module_& module);
void bind_prepared_trees(py::module_& module);
void bind_spanning_tree(py::module_& module);
void bind_subtrees(py::module_& module);
void bind_tree_edit(py::module_& module);
void bind_vector_metrics(py::module_& module);

}  // namespace sl
