#include "arrays.hpp"

namespace gaussprop::python {

void bind_gp(py::module_) {}

}  // namespace gaussprop::python
