// Views of NumPy arrays of states, whose last axis is contiguous.
#pragma once

#include "bindings/bindings.h"
#include "forward_tree/states.h"

namespace sl {

inline Dtype dtype_of(const py::array& array) {
  // NumPy has no bfloat16, so it arrives as its bits, in uint16.
  if (array.dtype().kind() == 'u') return Dtype::kBFloat16;
  if (array.itemsize() == sizeof(double)) return Dtype::kFloat64;
  return array.itemsize() == sizeof(float) ? Dtype::kFloat32 : Dtype::kFloat16;
}

// Views [layers, tokens, width], or the first sample of [layers, batch, tokens, width].
inline States as_states(const py::array& array) {
  const py::ssize_t token_axis = array.ndim() - 2;
  return {static_cast<const char*>(array.data()),
          dtype_of(array),
          size_t(array.shape(0)),
          size_t(array.shape(token_axis)),
          size_t(array.shape(token_axis + 1)),
          array.strides(0),
          array.strides(token_axis)};
}

}  // namespace sl
