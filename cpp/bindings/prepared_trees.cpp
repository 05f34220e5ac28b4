// Trees with labels of any kind, prepared once for many edit distances with unit costs.
#include "bindings/plain.h"
#include "tree_edit/distances.h"
#include "tree_edit/unit_solver.h"
#include "tree_search/collection.h"

namespace sl {
namespace {

Array<int32_t> encode(LabelCodes& codes, const py::tuple& labels) {
  const std::vector<int32_t> numbers = codes.codes_of(labels);
  return Array<int32_t>(py::ssize_t(numbers.size()), numbers.data());
}

class BoundTree {
 public:
  BoundTree(const Array<int32_t>& heads, py::tuple labels, py::object codes)
      : prepared({as_heads(heads), codes.cast<LabelCodes&>().codes_of(labels).data()}),
        labels_(std::move(labels)),
        codes_(std::move(codes)) {}

  // Whether it was made from these very heads and labels, which their owner may since have changed.
  bool is_of(py::handle heads, const py::tuple& labels, py::handle codes) const {
    if (!codes.is(codes_) || labels.size() != labels_.size()) return false;
    for (size_t node = 0; node < labels.size(); ++node) {
      if (PyTuple_GET_ITEM(labels.ptr(), node) != PyTuple_GET_ITEM(labels_.ptr(), node))
        return false;
    }
    const auto plain = plain_heads(heads, false);
    const Heads own = prepared.tree().heads;
    return plain && std::equal(own.begin(), own.end(), plain->begin(), plain->end());
  }

  py::object codes() const { return codes_; }

  PreparedTree prepared;

 private:
  py::tuple labels_;
  py::object codes_;
};

using BoundTrees = std::vector<BoundTree*>;

PreparedTrees prepared(const BoundTrees& trees) {
  PreparedTrees inner;
  for (BoundTree* tree : trees) inner.push_back(&tree->prepared);
  return inner;
}

int64_t distance(BoundTree& a, BoundTree& b, int64_t cutoff) {
  return interruptible(
      [&](Stop& stop) { return UnitSolver(stop).distance(a.prepared, b.prepared, cutoff); });
}

// For tests, which need the corridor on trees too small to be worth one.
int64_t table_distance(BoundTree& a, BoundTree& b, bool in_corridor, int64_t cutoff) {
  return interruptible([&](Stop& stop) {
    EditScratch scratch;
    const EditPlan chosen = plan(a.prepared.for_tables(), b.prepared.for_tables());
    return zhang_shasha(chosen, in_corridor, cutoff, scratch, stop);
  });
}

py::tuple mapping(BoundTree& a, BoundTree& b) {
  Mapping pairs;
  const int64_t found = interruptible(
      [&](Stop& stop) { return UnitSolver(stop).mapping(a.prepared, b.prepared, pairs); });
  return py::make_tuple(found, as_rows(pairs));
}

Array<int64_t> matrix(const BoundTrees& firsts, const BoundTrees& seconds, Distance distance,
                      int64_t cutoff, int threads) {
  Array<int64_t> result({firsts.size(), seconds.size()});
  int64_t* out = result.mutable_data();
  interruptible([&](Stop& stop) {
    distance_matrix(prepared(firsts), prepared(seconds), distance, cutoff, out, threads, stop);
  });
  return result;
}

// Rows of (query, tree, distance).
template <class Find>
Array<int64_t> matches_of(Find find) {
  const std::vector<Match> matches = interruptible(find);
  Array<int64_t> rows({matches.size(), size_t{3}});
  int64_t* out = rows.mutable_data();
  for (const Match& match : matches) {
    for (int64_t value : {int64_t(match.query), int64_t(match.tree), match.distance})
      *out++ = value;
  }
  return rows;
}

Array<int64_t> join(const Collection& trees, const BoundTrees& queries, int64_t first_own,
                    int64_t cutoff, int threads) {
  return matches_of(
      [&](Stop& stop) { return trees.join(prepared(queries), first_own, cutoff, threads, stop); });
}

Array<int64_t> nearest(const Collection& trees, const BoundTrees& queries, size_t count,
                       int threads) {
  return matches_of(
      [&](Stop& stop) { return trees.nearest(prepared(queries), count, threads, stop); });
}

}  // namespace

void bind_prepared_trees(py::module_& module) {
  module.attr("NO_CUTOFF") = kNoCutoff;
  py::class_<LabelCodes>(module, "LabelCodes")
      .def(py::init())
      .def("encode", encode, "labels"_a)
      .def("labels", &LabelCodes::labels)
      .def("count", &LabelCodes::count);
  py::class_<BoundTree>(module, "PreparedTree")
      .def(py::init<const Array<int32_t>&, py::tuple, py::object>(), "heads"_a, "labels"_a,
           "codes"_a)
      .def("is_of", &BoundTree::is_of, "heads"_a, "labels"_a, "codes"_a)
      .def_property_readonly("codes", &BoundTree::codes)
      .def("__len__", [](const BoundTree& tree) { return tree.prepared.size(); });
  py::class_<Collection>(module, "Collection")
      .def(py::init([](const BoundTrees& trees) { return Collection(prepared(trees)); }), "trees"_a,
           py::keep_alive<1, 2>())
      .def("join", join, "queries"_a, "first_own"_a, "cutoff"_a, "threads"_a)
      .def("nearest", nearest, "queries"_a, "count"_a, "threads"_a);
  module.def("unit_distance", distance, "a"_a, "b"_a, "cutoff"_a);
  module.def("table_distance", table_distance, "a"_a, "b"_a, "in_corridor"_a, "cutoff"_a);
  module.def("unit_mapping", mapping, "a"_a, "b"_a);
  module.def("unit_matrix", matrix, "firsts"_a, "seconds"_a, "distance"_a, "cutoff"_a, "threads"_a);
}

}  // namespace sl
