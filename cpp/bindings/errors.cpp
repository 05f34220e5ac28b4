// The kernels' failures, as named Python exceptions whose attributes say where each arose.
#include "arborescence/arborescence.h"
#include "bindings/bindings.h"
#include "forward_tree/forward_tree.h"
#include "spanning_tree/dense.h"

namespace sl {
namespace {

void set_error(const char* name, const std::string& message, const py::dict& attributes) {
  const py::object type = py::module_::import("structlens_fast._core").attr(name);
  const py::object error = type(message);
  error.attr("__dict__").attr("update")(attributes);
  py::set_error(type, error);
}

void translate(std::exception_ptr error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const NoTree& failure) {
    set_error("NoTreeError", failure.cause,
              py::dict("graph"_a = failure.graph, "is_invalid_score"_a = failure.invalid_score));
  } catch (const BadWeight& where) {
    set_error("BadWeightError", "a weight is not valid",
              py::dict("graph"_a = where.graph, "row"_a = where.row, "column"_a = where.column,
                       "is_asymmetric"_a = where.is_asymmetric));
  } catch (const NonFiniteState& where) {
    set_error("NonFiniteStateError", "a state is NaN or infinite",
              py::dict("item"_a = where.layer, "token"_a = where.token));
  }
}

}  // namespace

void bind_errors(py::module_& module) {
  py::exception<NoTree>(module, "NoTreeError", PyExc_ValueError);
  py::exception<BadWeight>(module, "BadWeightError", PyExc_ValueError);
  py::exception<NonFiniteState>(module, "NonFiniteStateError", PyExc_ValueError);
  py::register_local_exception_translator(translate);
}

}  // namespace sl
