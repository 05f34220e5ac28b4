#include "forward_tree/forward_tree.h"

#include "bindings/states.h"
#include "spanning_tree/euclidean.h"

namespace sl {
namespace {

// Calls kernel(states, heads, distances, stop), and returns those two arrays.
template <class Kernel>
py::tuple trees(const py::array& array, bool with_distances, Kernel kernel) {
  const States states = as_states(array);
  Array<int32_t> heads({states.layers, states.tokens});
  Array<double> distances({with_distances ? states.layers : 0, states.tokens});
  int32_t* heads_out = heads.mutable_data();
  double* distances_out = with_distances ? distances.mutable_data() : nullptr;
  interruptible([&](Stop& stop) { kernel(states, heads_out, distances_out, stop); });
  return py::make_tuple(heads, distances);
}

py::tuple forward(const py::array& array, const Array<int64_t>& lengths, bool with_distances,
                  int threads) {
  return trees(array, with_distances,
               [&](const States& states, int32_t* heads, double* distances, Stop& stop) {
                 forward_trees(states, lengths.data(), heads, distances, threads, stop);
               });
}

py::tuple euclidean(const py::array& array, const Array<int64_t>& lengths, bool is_cosine,
                    size_t min_samples, int threads) {
  return trees(array, true,
               [&](const States& states, int32_t* heads, double* distances, Stop& stop) {
                 euclidean_trees(states, lengths.data(), {is_cosine, min_samples}, heads, distances,
                                 threads, stop);
               });
}

}  // namespace

void bind_forward_tree(py::module_& module) {
  module.def("forward_trees", forward, "states"_a, "lengths"_a, "with_distances"_a, "threads"_a);
  module.def("euclidean_trees", euclidean, "states"_a, "lengths"_a, "is_cosine"_a, "min_samples"_a,
             "threads"_a);
}

}  // namespace sl
