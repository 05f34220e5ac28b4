#include "forward_tree/forward_tree.h"

#include "bindings/states.h"
#include "spanning_tree/euclidean.h"

namespace sl {
namespace {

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
