#include "forward_tree/forward_tree.h"

#include "bindings/bindings.h"
#include "spanning_tree/euclidean.h"

namespace sl {
namespace {

Dtype dtype_of(const py::array& array) {
  // NumPy has no bfloat16, so it arrives as its bits, in uint16.
  if (array.dtype().kind() == 'u') return Dtype::kBFloat16;
  if (array.itemsize() == sizeof(double)) return Dtype::kFloat64;
  return array.itemsize() == sizeof(float) ? Dtype::kFloat32 : Dtype::kFloat16;
}

States as_states(const py::array& array) {
  return {static_cast<const char*>(array.data()),
          dtype_of(array),
          size_t(array.shape(0)),
          size_t(array.shape(1)),
          size_t(array.shape(2)),
          array.strides(0),
          array.strides(1)};
}

template <auto kKernel>
py::tuple trees(const py::array& array, const Array<int64_t>& lengths, bool with_distances,
                int threads) {
  const States states = as_states(array);
  Array<int32_t> heads({states.layers, states.tokens});
  Array<double> distances({with_distances ? states.layers : 0, states.tokens});
  int32_t* heads_out = heads.mutable_data();
  double* distances_out = with_distances ? distances.mutable_data() : nullptr;
  interruptible([&](Stop& stop) {
    kKernel(states, lengths.data(), heads_out, distances_out, threads, stop);
  });
  return py::make_tuple(heads, distances);
}

}  // namespace

void bind_forward_tree(py::module_& module) {
  module.def("forward_trees", trees<forward_trees>, "states"_a, "lengths"_a, "with_distances"_a,
             "threads"_a);
  module.def(
      "euclidean_trees",
      [](const py::array& states, const Array<int64_t>& lengths, int threads) {
        return trees<euclidean_trees>(states, lengths, true, threads);
      },
      "states"_a, "lengths"_a, "threads"_a);
}

}  // namespace sl
