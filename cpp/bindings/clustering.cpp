#include "bindings/bindings.h"
#include "clustering/k_means.h"

namespace sl {
namespace {

std::vector<int32_t> clusters(const Array<double>& points, size_t k, size_t candidates,
                              const Array<double>& draws) {
  const Embedding embedding{points.data(), size_t(points.shape(0)), size_t(points.shape(1))};
  const Span<const double> numbers{draws.data(), size_t(draws.size())};
  return interruptible(
      [&](Stop& stop) { return k_means(embedding, k, candidates, numbers, stop); });
}

}  // namespace

void bind_clustering(py::module_& module) { module.def("k_means", clusters); }

}  // namespace sl
