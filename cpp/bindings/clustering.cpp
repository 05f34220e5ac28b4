#include "bindings/bindings.h"
#include "clustering/k_means.h"
#include "clustering/single_linkage.h"

namespace sl {
namespace {

std::vector<int32_t> clusters(const Array<double>& points, size_t k, size_t candidates,
                              const Array<double>& draws) {
  const Embedding embedding{points.data(), size_t(points.shape(0)), size_t(points.shape(1))};
  const Span<const double> numbers{draws.data(), size_t(draws.size())};
  return interruptible(
      [&](Stop& stop) { return k_means(embedding, k, candidates, numbers, stop); });
}

// `given` is condensed, or square with contiguous rows.
template <class T>
py::tuple tree(const py::array_t<T, 0>& given, size_t points, size_t min_samples, int threads) {
  const Distances<T> distances{given.data(), points, given.ndim() == 1,
                               given.strides(0) / ptrdiff_t(sizeof(T))};
  Array<int32_t> heads(points);
  Array<double> costs(points);
  int32_t* heads_out = heads.mutable_data();
  double* costs_out = costs.mutable_data();
  interruptible([&](Stop& stop) {
    tree_of_distances(distances, min_samples, heads_out, costs_out, threads, stop);
  });
  return py::make_tuple(heads, costs);
}

Array<double> linkage(const Array<int32_t>& heads, const Array<double>& costs) {
  Array<double> matrix({size_t(heads.size() - 1), size_t{4}});
  double* out = matrix.mutable_data();
  interruptible([&](Stop&) { linkage_matrix(as_heads(heads), costs.data(), out); });
  return matrix;
}

}  // namespace

void bind_clustering(py::module_& module) {
  module.def("k_means", clusters);
  module.def("tree_of_distances", tree<float>, "distances"_a, "points"_a, "min_samples"_a,
             "threads"_a);
  module.def("tree_of_distances", tree<double>, "distances"_a, "points"_a, "min_samples"_a,
             "threads"_a);
  module.def("linkage_matrix", linkage, "heads"_a, "costs"_a);
}

}  // namespace sl
