#include "gaussprop/gp.hpp"

#include "arrays.hpp"
#include "gaussprop/gp_predict.hpp"
#include "gaussprop/gp_record.hpp"
#include "locked.hpp"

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

py::tuple predict_at(const GaussianProcess& model, py::handle points, bool noise, bool slopes) {
  const Argument x(points, "x");
  const Shape shape = prediction_shape(model, x) + Shape{model.outputs()};
  require_batch_memory(shape, {{2, slopes ? 1 + model.inputs() : 1}});
  const Result mean(shape), variance(shape);
  if (!slopes) {
    with_lock(UpdateLock(model), [&] { predict(model, x, noise, {mean.data, variance.data}); });
    return py::make_tuple(mean.array, variance.array);
  }
  const Result of_mean(shape, {model.inputs()}), of_variance(shape, {model.inputs()});
  with_lock(UpdateLock(model), [&] {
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
  py::class_<GaussianProcess> model(module, "GaussianProcess", py::dynamic_attr());
  model.def(py::init(&build))
      .def("predict", &predict_at)
      .def("kernel_expansion",
           [](const GaussianProcess& self) {
             KernelExpansion found = kernel_expansion(self);
             return py::make_tuple(to_numpy(std::move(found.centres)),
                                   to_numpy(std::move(found.weights)));
           })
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
