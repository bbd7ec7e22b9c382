#include "arrays.hpp"

namespace gaussprop::python {

void bind_switching(py::module_) {}

}  // namespace gaussprop::python
