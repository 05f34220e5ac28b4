#include "arborescence/arborescence.h"

#include "bindings/bindings.h"

namespace sl {
namespace {

template <class T>
py::tuple solve(const py::array_t<T, 0>& scores, const Array<int64_t>& lengths, int32_t root,
                bool single, int threads) {
  const auto stride = [&](int axis) { return scores.strides(axis) / ptrdiff_t(sizeof(T)); };
  const Graphs<T> graphs{
      scores.data(), size_t(scores.shape(0)), size_t(scores.shape(1)), stride(0), stride(1),
      stride(2)};
  Array<int32_t> heads({graphs.count, graphs.nodes});
  Array<double> totals(scores.shape(0));
  int32_t* heads_out = heads.mutable_data();
  double* totals_out = totals.mutable_data();
  try {
    interruptible([&](Stop& stop) {
      max_arborescences(graphs, lengths.data(), {root, single}, heads_out, totals_out, threads,
                        stop);
    });
  } catch (const NoTree& failure) {
    PyErr_SetObject(PyExc_LookupError,
                    py::make_tuple(failure.graph, failure.cause, failure.invalid_score).ptr());
    throw py::error_already_set();
  }
  return py::make_tuple(heads, totals);
}

}  // namespace

void bind_arborescence(py::module_& module) {
  module.def("max_arborescences", solve<float>);
  module.def("max_arborescences", solve<double>);
}

}  // namespace sl
