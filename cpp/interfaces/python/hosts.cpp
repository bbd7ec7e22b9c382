#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "../casadi/moments.hpp"
#include "../xla/handler.hpp"
#include "../xla/models.hpp"
#include "arrays.hpp"
#include "gaussprop/gp_autodiff.hpp"

namespace gaussprop::python {
namespace {

py::array symmetric(py::handle cov, bool single) {
  return to_numpy(symmetric_part(Argument(cov, "cov"), single));
}

/// The core's rule for shapes, for a host that has no values yet.
py::tuple batch_shape(const GaussianProcess& model, const std::vector<Index>& mean,
                      const std::vector<Index>& cov) {
  const double unread = 0;
  const auto view = [&](const std::vector<Index>& shape) {
    return ArrayView{&unread, {shape.data(), shape.data() + shape.size()}};
  };
  const Shape shape = GpBatch(model, view(mean), view(cov)).shape();
  return py::cast(std::vector<Index>(shape.begin(), shape.end()));
}

py::capsule xla_handler(bool noise) {
  return py::capsule(reinterpret_cast<void*>(noise ? xla::propagate<true> : xla::propagate<false>));
}

py::capsule xla_enrol(std::string_view digest, const GaussianProcess& model) {
  return {new xla::SharedModel(xla::enrol(digest, model)),
          [](void* held) { delete static_cast<xla::SharedModel*>(held); }};
}

}  // namespace

void bind_hosts(py::module_ module) {
  module.def("symmetric_part", &symmetric)
      .def("batch_shape", &batch_shape)
      .def("xla_handler", &xla_handler)
      .def("xla_enrol", &xla_enrol)
      .def("casadi_bind", &casadi::bind);
}

}  // namespace gaussprop::python
