#include "gaussprop/gp.hpp"

#include "gaussprop/gp_moments.hpp"
#include "gaussprop/gp_predict.hpp"
#include "gaussprop/gp_record.hpp"
#include "gaussprop/memory.hpp"
#include "moments.hpp"

namespace gaussprop::python {
namespace {

GaussianProcess build(py::handle inputs, py::handle targets, py::handle lengthscales,
                      py::handle signal_std, py::handle noise_std, py::handle prior_mean,
                      py::handle extra_noise_var, py::handle inducing_inputs,
                      py::handle inducing_noise_var, GpKind kind) {
  const Argument x(inputs, "inputs"), y(targets, "targets"), scales(lengthscales, "lengthscales"),
      signal(signal_std, "signal_std"), noise(noise_std, "noise_std"),
      offset(prior_mean, "prior_mean"),
      extra = Argument::optional(extra_noise_var, "extra_noise_var"),
      inducing = Argument::optional(inducing_inputs, "inducing_inputs"),
      inducing_noise = Argument::optional(inducing_noise_var, "inducing_noise_var");
  const GilReleased unlocked;
  return GaussianProcess({x, y, scales, signal, noise, offset, extra, inducing, inducing_noise},
                         kind);
}

py::tuple propagate(const GaussianProcess& model, py::handle mean, py::handle cov, bool noise) {
  const Argument m(mean, "mean"), s(cov, "cov");
  const GpBatch batch(model, m, s);
  const Index D = model.inputs(), E = model.outputs();
  require_batch_memory(batch.shape(), {{1 + E + D, E}});
  const MomentResults moments(batch.shape(), D, E);
  without_gil([&] { batch.propagate({noise}, moments.view()); });
  return moments.tuple();
}

py::tuple jacobians(const GaussianProcess& model, py::handle mean, py::handle cov, bool noise) {
  const Argument m(mean, "mean"), s(cov, "cov");
  const GpBatch batch(model, m, s);
  const Index D = model.inputs(), E = model.outputs();
  require_batch_memory(batch.shape(), {{1 + E + D, E}, {1 + E + D, E, 1 + D, D}});
  const MomentResults moments(batch.shape(), D, E);
  const GradientResults of_mean(batch.shape() + Shape{E}, D),
      of_cov(batch.shape() + Shape{E, E}, D), of_cross(batch.shape() + Shape{D, E}, D);
  without_gil([&] {
    batch.jacobians({noise}, moments.view(), {of_mean.view(), of_cov.view(), of_cross.view()});
  });
  return py::make_tuple(moments.tuple(), of_mean.mean.array, of_mean.cov.array, of_cov.mean.array,
                        of_cov.cov.array, of_cross.mean.array, of_cross.cov.array);
}

py::tuple vjp(const GaussianProcess& model, py::handle mean, py::handle cov,
              py::handle mean_cotangent, py::handle cov_cotangent, py::handle cross_cotangent,
              bool noise) {
  const Argument m(mean, "mean"), s(cov, "cov"), by_mean(mean_cotangent, "mean_cotangent"),
      by_cov(cov_cotangent, "cov_cotangent"), by_cross(cross_cotangent, "cross_cov_cotangent");
  const GpBatch batch(model, m, s);
  const Index D = model.inputs(), E = model.outputs();
  require_batch_memory(batch.shape(), {{1 + E + D, E}, {1 + D, D}});
  const MomentResults moments(batch.shape(), D, E);
  const GradientResults gradient(batch.shape(), D);
  without_gil(
      [&] { batch.vjp({noise}, by_mean, by_cov, by_cross, moments.view(), gradient.view()); });
  return py::make_tuple(moments.tuple(), gradient.mean.array, gradient.cov.array);
}

py::tuple predict_at(const GaussianProcess& model, py::handle points, bool noise, bool slopes) {
  const Argument x(points, "x");
  const Shape shape = prediction_shape(model, x) + Shape{model.outputs()};
  require_batch_memory(shape, {{2, slopes ? 1 + model.inputs() : 1}});
  const Result mean(shape), variance(shape);
  if (!slopes) {
    without_gil([&] { predict(model, x, noise, {mean.data, variance.data}); });
    return py::make_tuple(mean.array, variance.array);
  }
  const Result of_mean(shape + Shape{model.inputs()}), of_variance(shape + Shape{model.inputs()});
  without_gil([&] {
    predict(model, x, noise, {mean.data, variance.data, of_mean.data, of_variance.data});
  });
  return py::make_tuple(mean.array, variance.array, of_mean.array, of_variance.array);
}

}  // namespace

void bind_gp(py::module_ module) {
  py::enum_<GpKind>(module, "Kind")
      .value("exact", GpKind::exact)
      .value("mean_only", GpKind::mean_only)
      .value("variational", GpKind::variational)
      .value("fitc", GpKind::fitc);
  py::class_<GaussianProcess> model(module, "GaussianProcess");
  model.def(py::init(&build))
      .def("propagate", &propagate)
      .def("jacobians", &jacobians)
      .def("vjp", &vjp)
      .def("predict", &predict_at)
      .def("to_record", py::overload_cast<const GaussianProcess&>(&to_record), Unlocked())
      .def_static("from_record", &restore_gaussian_process, Unlocked())
      .def("with_names", &GaussianProcess::with_names)
      .def_property_readonly("names", &GaussianProcess::names)
      .def_property_readonly("kind", &GaussianProcess::kind)
      .def_property_readonly("log_likelihood", [](py::handle self) {
        return read_only(self.cast<const GaussianProcess&>().log_likelihood(), self);
      });
  const auto expose = [&](const char* name, Array GpParameters::* field) {
    model.def_property_readonly(name, [field](py::handle self) {
      return read_only(self.cast<const GaussianProcess&>().parameters().*field, self);
    });
  };
  expose("inputs", &GpParameters::inputs);
  expose("targets", &GpParameters::targets);
  expose("lengthscales", &GpParameters::lengthscales);
  expose("signal_std", &GpParameters::signal_std);
  expose("noise_std", &GpParameters::noise_std);
  expose("prior_mean", &GpParameters::prior_mean);
  expose("extra_noise_var", &GpParameters::extra_noise_var);
  expose("inducing_inputs", &GpParameters::inducing_inputs);
  expose("inducing_noise_var", &GpParameters::inducing_noise_var);
}

}  // namespace gaussprop::python
