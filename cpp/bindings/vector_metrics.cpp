#include "vector_metrics/vector_metrics.h"

#include "bindings/states.h"

namespace sl {
namespace {

// Calls kernel(sample, its states, its part of the result, threads, stop) for each sample of
// [layers, batch, tokens, width]. The result is [batch, layers, columns], and starts as zeros.
template <class Kernel>
Array<double> for_each_sample(const py::array& array, size_t columns, int threads, Kernel kernel) {
  const States first = as_states(array);
  const auto batch = size_t(array.shape(1));
  const ptrdiff_t stride = array.strides(1);
  Array<double> result({batch, first.layers, columns});
  double* out = result.mutable_data();
  std::fill_n(out, result.size(), 0);
  const int outer = int(std::clamp<size_t>(batch, 1, threads));
  interruptible([&](Stop& stop) {
    parallel_for(batch, outer, stop, [&](size_t sample, int) {
      States states = first;
      states.data += ptrdiff_t(sample) * stride;
      kernel(sample, states, out + sample * first.layers * columns, threads / outer, stop);
    });
  });
  return result;
}

// A sample with fewer than kFewest tokens in its row of the mask [batch, tokens] is left out.
template <auto kMetric, size_t kFewest>
Array<double> similarities(const py::array& array, const Array<bool>& mask, int threads) {
  const bool* is_covered = mask.data();
  const auto kernel = [&](size_t sample, const States& states, double* out, int own, Stop& stop) {
    TokenList tokens;
    for (uint32_t token = 0; token < states.tokens; ++token) {
      if (is_covered[sample * states.tokens + token]) tokens.push_back(token);
    }
    if (tokens.size() >= kFewest) kMetric(states, tokens, out, own, stop);
  };
  return for_each_sample(array, size_t(array.shape(0)), threads, kernel);
}

// `weights` is [batch, layers, tokens].
Array<double> directions(const py::array& array, const Array<double>& weights, int threads) {
  const double* all = weights.data();
  const auto kernel = [&](size_t sample, const States& states, double* out, int own, Stop& stop) {
    sum_directions(states, all + sample * states.layers * states.tokens, out, own, stop);
  };
  return for_each_sample(array, size_t(array.shape(3)), threads, kernel);
}

}  // namespace

void bind_vector_metrics(py::module_& module) {
  module.attr("FEWEST_CKA_TOKENS") = kFewestCkaTokens;
  module.def("linear_cka", similarities<linear_cka, kFewestCkaTokens>, "states"_a, "mask"_a,
             "threads"_a);
  module.def("mean_cosines", similarities<mean_cosines, 1>, "states"_a, "mask"_a, "threads"_a);
  module.def("sum_directions", directions, "states"_a, "weights"_a, "threads"_a);
}

}  // namespace sl
