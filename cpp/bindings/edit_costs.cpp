#include <tuple>

#include "bindings/bindings.h"
#include "tree_edit/text_renames.h"
#include "tree_edit/weighted.h"

namespace sl {
namespace {

// Heads, labels, and the cost of removing or inserting each node.
using GivenTree = std::tuple<Array<int32_t>, Array<int32_t>, Array<double>>;

std::vector<WeightedTree> as_trees(const std::vector<GivenTree>& given) {
  std::vector<WeightedTree> trees;
  for (const auto& [heads, labels, costs] : given) {
    trees.push_back({{as_heads(heads), labels.data()}, costs.data()});
  }
  return trees;
}

template <class Kernel>
auto using_renames(Renames& renames, Kernel kernel) {
  return interruptible([&](Stop& stop) {
    const std::lock_guard<std::mutex> lock(renames.in_use);
    return kernel(stop);
  });
}

Array<double> distances(const std::vector<GivenTree>& firsts, const std::vector<GivenTree>& seconds,
                        Renames& renames, double cutoff, int threads) {
  const auto rows = as_trees(firsts);
  const auto columns = as_trees(seconds);
  Array<double> result({rows.size(), columns.size()});
  double* out = result.mutable_data();
  using_renames(renames, [&](Stop& stop) {
    weighted_distances(rows, columns, renames, cutoff, out, threads, stop);
  });
  return result;
}

py::tuple mapping(const GivenTree& a, const GivenTree& b, Renames& renames) {
  const auto trees = as_trees({a, b});
  Mapping pairs;
  const double distance = using_renames(renames, [&](Stop& stop) {
    return weighted_mapping(trees[0], trees[1], renames, pairs, stop);
  });
  return py::make_tuple(distance, as_rows(pairs));
}

double cost_between(Renames& renames, int32_t a, int32_t b) {
  return using_renames(renames, [&](Stop&) { return renames.between(a, b); });
}

std::unique_ptr<Renames> constant_renames(double cost) {
  return std::make_unique<ConstantRenames>(cost);
}

std::unique_ptr<Renames> table_renames(const Array<double>& table) {
  return std::make_unique<TableRenames>(table.data(), size_t(table.shape(1)));
}

// `ask` takes the pairs as rows, and returns their checked costs.
std::unique_ptr<Renames> asked_renames(size_t rows, size_t columns, py::function ask) {
  return std::make_unique<AskedRenames>(rows, columns, [ask](const LabelPairs& pairs) {
    const py::gil_scoped_acquire gil;
    const auto costs = ask(as_rows(pairs)).cast<Array<double>>();
    return std::vector<double>(costs.data(), costs.data() + costs.size());
  });
}

TextNodes as_text_nodes(const Array<int32_t>& kinds, const py::tuple& texts) {
  TextNodes nodes;
  nodes.kinds.assign(kinds.data(), kinds.data() + kinds.size());
  for (const py::handle text : texts) {
    const Py_ssize_t length = PyUnicode_GetLength(text.ptr());
    if (length < 0) throw py::error_already_set();
    nodes.characters.resize(nodes.starts.back() + size_t(length));
    if (length > 0) PyUnicode_AsUCS4(text.ptr(), &nodes.characters[nodes.starts.back()], length, 0);
    nodes.starts.push_back(nodes.characters.size());
  }
  return nodes;
}

std::unique_ptr<Renames> text_renames(const Array<int32_t>& kinds_a, const py::tuple& texts_a,
                                      const Array<int32_t>& kinds_b, const py::tuple& texts_b) {
  return std::make_unique<TextRenames>(as_text_nodes(kinds_a, texts_a),
                                       as_text_nodes(kinds_b, texts_b));
}

}  // namespace

void bind_edit_costs(py::module_& module) {
  py::class_<Renames>(module, "Renames").def("between", cost_between, "a"_a, "b"_a);
  module.def("constant_renames", constant_renames, "cost"_a);
  module.def("table_renames", table_renames, "table"_a.noconvert(), py::keep_alive<0, 1>());
  module.def("asked_renames", asked_renames, "rows"_a, "columns"_a, "ask"_a);
  module.def("text_renames", text_renames, "kinds_a"_a, "texts_a"_a, "kinds_b"_a, "texts_b"_a);
  module.def("weighted_distances", distances, "firsts"_a, "seconds"_a, "renames"_a, "cutoff"_a,
             "threads"_a);
  module.def("weighted_mapping", mapping, "a"_a, "b"_a, "renames"_a);
}

}  // namespace sl
