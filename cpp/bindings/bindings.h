// Shared by the binding files. Apart from those of plain.h, Python has checked all arguments.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "support/heads.h"
#include "support/stop.h"

namespace py = pybind11;

namespace sl {

template <class T>
using Array = py::array_t<T, py::array::c_style>;

inline Heads as_heads(const Array<int32_t>& heads) { return {heads.data(), size_t(heads.size())}; }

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

void bind_arborescence(py::module_& module);
void bind_forward_tree(py::module_& module);
void bind_subtrees(py::module_& module);
void bind_tree_edit(py::module_& module);

}  // namespace sl
