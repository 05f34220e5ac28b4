#include "bindings/bindings.h"
#include "tree_edit/distances.h"

namespace sl {
namespace {

Array<int64_t> distances(const std::vector<Array<int32_t>>& heads,
                         const std::vector<Array<int32_t>>& labels, const Array<int64_t>& pairs,
                         Distance distance, int threads) {
  std::vector<LabelledTree> trees;
  for (size_t t = 0; t < heads.size(); ++t) {
    trees.push_back({as_heads(heads[t]), labels.empty() ? nullptr : labels.at(t).data()});
  }
  const Pairs chosen{reinterpret_cast<const std::array<int64_t, 2>*>(pairs.data()),
                     size_t(pairs.shape(0))};
  Array<int64_t> result(pairs.shape(0));
  int64_t* out = result.mutable_data();
  interruptible([&](Stop& stop) { tree_distances(trees, chosen, distance, out, threads, stop); });
  return result;
}

Array<int32_t> only_in(const Array<int32_t>& a, const Array<int32_t>& b) {
  const auto edges = edges_only_in(as_heads(a), as_heads(b));
  return Array<int32_t>({edges.size(), size_t{2}}, reinterpret_cast<const int32_t*>(edges.data()));
}

}  // namespace

void bind_tree_edit(py::module_& module) {
  py::enum_<Distance>(module, "Distance")
      .value("ZHANG_SHASHA", Distance::kZhangShasha)
      .value("TOP_DOWN", Distance::kTopDown)
      .value("EDGES", Distance::kEdges);
  module.def("tree_distances", distances);
  module.def("edges_only_in", only_in);
}

}  // namespace sl
