// For tests and benchmarks: one propagation, with a say in the algorithm and word of which ran.
#include "gaussprop/gp_moments.hpp"
#include "moments.hpp"

namespace gaussprop::python {
namespace {

py::tuple run(const GaussianProcess& model, py::handle mean, py::handle cov, bool shortcuts,
              bool derivatives) {
  const Argument m(mean, "mean"), s(cov, "cov");
  if (GpBatch(model, m, s).shape().rank() > 0) throw py::value_error("this takes no batches");
  const Index D = model.inputs(), E = model.outputs();
  const MomentOptions options{false, Cross::covariance, shortcuts};
  const MomentResults moments({}, D, E);
  const GradientResults of_mean({E}, D), of_cov({E, E}, D), of_cross({D, E}, D);
  GpWorkspace work(model);
  if (!derivatives) {
    work.propagate(m.data, s.data, options, moments.view()).require();
    return py::make_tuple(work.series_degree(), moments.tuple());
  }
  work.jacobians(m.data, s.data, options, moments.view(),
                 {of_mean.view(), of_cov.view(), of_cross.view()})
      .require();
  return py::make_tuple(work.series_degree(), py::make_tuple(of_cov.mean.array, of_cov.cov.array));
}

}  // namespace

void bind_gp_algorithms(py::module_ module) { module.def("run", &run); }

}  // namespace gaussprop::python
