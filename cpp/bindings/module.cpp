#include "bindings/bindings.h"
#include "simd/dispatch.h"

PYBIND11_MODULE(_core, module, py::mod_gil_not_used()) {
  module.doc() = "The C++ kernels. Private: use the functions of structlens_fast.";
  module.attr("compiler") = __VERSION__;
  module.def("current_isa", sl::simd::current_isa);
  module.def("available_isas", sl::simd::available_isas);
  module.def("use_isa", sl::simd::use_isa, "name"_a);
  module.def(
      "find_cycle",
      [](const sl::Array<int32_t>& heads) { return sl::find_cycle(sl::as_heads(heads)); },
      "heads"_a);
  sl::bind_errors(module);
  sl::bind_arborescence(module);
  sl::bind_clustering(module);
  sl::bind_edit_costs(module);
  sl::bind_forward_tree(module);
  sl::bind_spanning_tree(module);
  sl::bind_subtrees(module);
  sl::bind_tree_edit(module);
  sl::bind_prepared_trees(module);
  sl::bind_vector_metrics(module);
}
