// Trees with labels of any kind, prepared once for many edit distances with unit costs.
#include <pybind11/gil_safe_call_once.h>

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

  // Whether it was made from a Tree's very heads and labels, which their owner may have changed.
  bool is_of(py::handle tree) const {
    static py::gil_safe_call_once_and_store<std::array<py::str, 2>> stored;
    const auto& [heads, labels] =
        stored
            .call_once_and_store_result([] {
              const auto name = [](const char* text) {
                return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(text));
              };
              return std::array{name("heads"), name("labels")};
            })
            .get_stored();
    return has_labels(py::getattr(tree, labels)) && has_heads(py::getattr(tree, heads));
  }

  py::object codes() const { return codes_; }

  PreparedTree prepared;

 private:
  bool has_labels(py::object labels) const {
#ifdef Py_GIL_DISABLED  // another thread may change a list, so read a copy
    labels = py::tuple(labels);
#else
    if (!PyList_CheckExact(labels.ptr())) labels = py::tuple(labels);
#endif
    PyObject** given = PySequence_Fast_ITEMS(labels.ptr());
    PyObject** own = PySequence_Fast_ITEMS(labels_.ptr());
    return std::equal(own, own + labels_.size(), given,
                      given + PySequence_Fast_GET_SIZE(labels.ptr()));
  }

  bool has_heads(const py::object& heads) const {
    const Heads own = prepared.tree().heads;
    if (is_plain_array<int32_t>(heads)) {
      const auto array = py::reinterpret_borrow<py::array>(heads);
      if (array.ndim() == 1 && array.strides(0) == sizeof(int32_t)) {
        const auto* given = static_cast<const int32_t*>(array.data());
        return std::equal(own.begin(), own.end(), given, given + array.shape(0));
      }
    }
    const auto plain = plain_heads(heads, false);
    return plain && std::equal(own.begin(), own.end(), plain->begin(), plain->end());
  }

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

// It keeps its trees alive, so that it can serve later calls too.
class BoundCollection {
 public:
  explicit BoundCollection(const py::tuple& trees)
      : owned_(trees),
        trees_(trees.cast<BoundTrees>()),
        collection_(interruptible([&](Stop& stop) { return Collection(prepared(trees_), stop); })) {
  }

  // Whether it was made from these very Trees, as they are now.
  bool is_of(const py::tuple& trees, const py::type& tree_class) const {
    if (trees.size() != trees_.size()) return false;
    for (size_t at = 0; at < trees_.size(); ++at) {
      const py::handle tree = PyTuple_GET_ITEM(trees.ptr(), at);
      if (!py::isinstance(tree, tree_class) || !trees_[at]->is_of(tree)) return false;
    }
    return true;
  }

  double equal_pairs(const std::optional<BoundTrees>& queries) const {
    return interruptible([&](Stop& stop) {
      const PreparedTrees others = prepared(queries.value_or(BoundTrees{}));
      return count_equal_pairs(prepared(trees_), queries ? &others : nullptr, stop);
    });
  }

  Array<int64_t> join(const BoundTrees& queries, int64_t first_own, int64_t cutoff, size_t most,
                      int threads) const {
    return matches_of([&](Stop& stop) {
      return collection_.join(prepared(queries), first_own, cutoff, most, threads, stop);
    });
  }

  Array<int64_t> nearest(const BoundTrees& queries, size_t count, int threads) const {
    return matches_of(
        [&](Stop& stop) { return collection_.nearest(prepared(queries), count, threads, stop); });
  }

  py::tuple trees() const { return owned_; }

 private:
  py::tuple owned_;
  BoundTrees trees_;
  Collection collection_;
};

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
      .def("is_of", &BoundTree::is_of, "tree"_a)
      .def_property_readonly("codes", &BoundTree::codes)
      .def("__len__", [](const BoundTree& tree) { return tree.prepared.size(); });
  py::class_<BoundCollection>(module, "Collection")
      .def(py::init<const py::tuple&>(), "trees"_a)
      .def_property_readonly("trees", &BoundCollection::trees)
      .def("is_of", &BoundCollection::is_of, "trees"_a, "tree_class"_a)
      .def("equal_pairs", &BoundCollection::equal_pairs, "queries"_a)
      .def("join", &BoundCollection::join, "queries"_a, "first_own"_a, "cutoff"_a, "most"_a,
           "threads"_a)
      .def("nearest", &BoundCollection::nearest, "queries"_a, "count"_a, "threads"_a);
  module.def("unit_distance", distance, "a"_a, "b"_a, "cutoff"_a);
  module.def("table_distance", table_distance, "a"_a, "b"_a, "in_corridor"_a, "cutoff"_a);
  module.def("unit_mapping", mapping, "a"_a, "b"_a);
  module.def("unit_matrix", matrix, "firsts"_a, "seconds"_a, "distance"_a, "cutoff"_a, "threads"_a);
}

}  // namespace sl
