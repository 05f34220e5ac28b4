#include "subtrees/subtrees.h"

#include "bindings/bindings.h"

namespace sl {
namespace {

using Trees = std::vector<Array<int32_t>>;

Mining as_mining(const Trees& trees, int size, int min_support) {
  Mining mining{{}, size, min_support};
  for (const auto& heads : trees) mining.layers.push_back(as_heads(heads));
  return mining;
}

double count(const Trees& trees, int size, int min_support, uint32_t modulus) {
  const Mining mining = as_mining(trees, size, min_support);
  return interruptible([&](Stop& stop) { return count_subtrees(mining, modulus, stop); });
}

py::list best(const Trees& trees, int size, int min_support, size_t top, bool by_absence,
              bool distinct) {
  const Ranking ranking{top, by_absence, distinct};
  const Mining mining = as_mining(trees, size, min_support);
  const std::vector<Pattern> found =
      interruptible([&](Stop& stop) { return top_subtrees(mining, ranking, stop); });
  py::list patterns;
  for (const Pattern& pattern : found) {
    patterns.append(py::make_tuple(pattern.nodes, pattern.heads, pattern.layers));
  }
  return patterns;
}

}  // namespace

void bind_subtrees(py::module_& module) {
  module.def("count_subtrees", count, "trees"_a, "size"_a, "min_support"_a, "modulus"_a);
  module.def("top_subtrees", best, "trees"_a, "size"_a, "min_support"_a, "top"_a, "by_absence"_a,
             "distinct"_a);
}

}  // namespace sl
