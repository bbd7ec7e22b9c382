#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "../casadi/moments.hpp"
#include "../xla/handler.hpp"
#include "../xla/models.hpp"
#include "arrays.hpp"

namespace gaussprop::python {
namespace {

py::capsule xla_handler(bool noise) {
  return py::capsule(reinterpret_cast<void*>(noise ? xla::propagate<true> : xla::propagate<false>));
}

py::capsule xla_enrol(std::string_view digest, const GaussianProcess& model) {
  return {new xla::SharedModel(xla::enrol(digest, model)),
          [](void* held) { delete static_cast<xla::SharedModel*>(held); }};
}

}  // namespace

void bind_hosts(py::module_ module) {
  module.def("xla_handler", &xla_handler)
      .def("xla_enrol", &xla_enrol)
      .def("casadi_bind", &casadi::bind);
}

}  // namespace gaussprop::python
