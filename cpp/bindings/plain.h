// Reads the arguments that most small calls pass, at a fraction of the cost of Python's checks.
//
// Nothing here refuses. For anything unusual or wrong the answer is "not plain", and the Python
// layer then converts the argument or names the fault.
#pragma once

#include <optional>
#include <vector>

#include "bindings/bindings.h"

namespace sl {

// Of exactly that class, since a masked array or a matrix means more than its entries.
template <class T>
bool is_plain_array(py::handle value) {
  const auto& numpy = py::detail::npy_api::get();
  if (Py_TYPE(value.ptr()) != numpy.PyArray_Type_ || !py::array_t<T, 0>::check_(value)) {
    return false;
  }
  const int flags = py::reinterpret_borrow<py::array>(value).flags();
  return (flags & py::detail::npy_api::NPY_ARRAY_ALIGNED_) != 0;
}

// A list of ints, or an int32 or int64 array, that is one tree or a `forest`, with no padding.
std::optional<std::vector<int32_t>> plain_heads(py::handle value, bool forest);

// For None, or a list, tuple or string of `nodes` labels: their numbers in `codes`, which gains
// the labels that are new.
std::optional<std::vector<int32_t>> plain_labels(py::handle value, size_t nodes, py::dict& codes);

}  // namespace sl
