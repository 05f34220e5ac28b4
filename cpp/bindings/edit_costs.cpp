#include <optional>

#include "bindings/bindings.h"
#include "tree_edit/weighted.h"

namespace sl {
namespace {

using Arrays = std::vector<Array<int32_t>>;
using Table = std::optional<Array<double>>;

std::vector<WeightedTree> as_trees(const Arrays& heads, const Arrays& labels,
                                   const std::vector<Array<double>>& costs) {
  std::vector<WeightedTree> trees;
  for (size_t t = 0; t < heads.size(); ++t) {
    trees.push_back({{as_heads(heads[t]), labels.at(t).data()}, costs.at(t).data()});
  }
  return trees;
}

Renames as_renames(const Table& table, double constant) {
  if (!table) return {nullptr, 0, constant};
  return {table->data(), size_t(table->shape(1)), 0};
}

void check(const Arrays& heads, const Array<int64_t>& pairs) {
  std::vector<Heads> trees;
  for (const auto& tree : heads) trees.push_back(as_heads(tree));
  const Pairs chosen = as_pairs(pairs);
  interruptible([&](Stop& stop) { check_weighted(trees, chosen, stop); });
}

Array<double> distances(const Arrays& heads, const Arrays& labels,
                        const std::vector<Array<double>>& costs, const Table& table,
                        double constant, const Array<int64_t>& pairs, double cutoff, int threads) {
  const auto trees = as_trees(heads, labels, costs);
  const Renames renames = as_renames(table, constant);
  const Pairs chosen = as_pairs(pairs);
  Array<double> result(pairs.shape(0));
  double* out = result.mutable_data();
  interruptible(
      [&](Stop& stop) { weighted_distances(trees, chosen, renames, cutoff, out, threads, stop); });
  return result;
}

py::tuple with_costs(const Arrays& heads, const Arrays& labels,
                     const std::vector<Array<double>>& costs, const Table& table, double constant) {
  const auto trees = as_trees(heads, labels, costs);
  const Renames renames = as_renames(table, constant);
  Mapping mapping;
  const double distance = interruptible([&](Stop& stop) {
    return weighted_mapping(trees.at(0), trees.at(1), renames, mapping, stop);
  });
  return py::make_tuple(distance, as_rows(mapping));
}

}  // namespace

void bind_edit_costs(py::module_& module) {
  module.def("check_weighted", check, "heads"_a, "pairs"_a);
  module.def("weighted_distances", distances, "heads"_a, "labels"_a, "node_costs"_a,
             "rename_table"_a, "rename_constant"_a, "pairs"_a, "cutoff"_a, "threads"_a);
  module.def("weighted_mapping", with_costs, "heads"_a, "labels"_a, "node_costs"_a,
             "rename_table"_a, "rename_constant"_a);
}

}  // namespace sl
