#include <pybind11/stl.h>

#include <array>

#include "arrays.hpp"
#include "gaussprop/gp_likelihood.hpp"

namespace gaussprop::python {
namespace {

using Range = std::array<double, 2>;
std::unique_ptr<GpLikelihood> make_likelihood(py::handle inputs, py::handle targets,
                                              py::handle extra_noise_var, GpKind kind, Range mean,
                                              Range signal, Range noise) {
  return std::make_unique<GpLikelihood>(
      Argument(inputs, "inputs"), Argument(targets, "targets"),
      Argument::optional(extra_noise_var, "extra_noise_var"), kind,
      GpLikelihood::Limits{{mean[0], mean[1]}, {signal[0], signal[1]}, {noise[0], noise[1]}});
}

py::tuple evaluate(GpLikelihood& likelihood, py::handle lengthscales, double noise_ratio,
                   double signal_std, py::handle inducing_inputs, bool leave_one_out, int threads) {
  const Argument scales(lengthscales, "lengthscales"),
      inducing = Argument::optional(inducing_inputs, "inducing_inputs");
  LikelihoodValue found = without_gil([&] {
    return likelihood.evaluate({scales, noise_ratio, signal_std, inducing, leave_one_out}, threads);
  });
  const auto take = [](Array& array) -> py::object {
    return array.values.empty() ? py::object(py::none()) : to_numpy(std::move(array));
  };
  return py::make_tuple(found.value, found.prior_mean, found.signal_std, found.implied_signal_std,
                        take(found.leave_one_out), take(found.gradient),
                        take(found.wrt_inducing_inputs));
}

}  // namespace

void bind_gp_learning(py::module_ module) {
  module.def("check_data", [](py::handle inputs, py::handle targets) {
    return to_tuple(check_gp_data(Argument(inputs, "inputs"), Argument(targets, "targets")));
  });
  module.def("checked_inducing_inputs", [](py::handle inducing, Index D, Index E) {
    return to_numpy(checked_inducing_inputs(Argument(inducing, "inducing_inputs"), D, E));
  });
  module.def("points_per_output", [](const GaussianProcess& model) {
    py::list counts;
    for (Index count : points_per_output(model)) counts.append(count);
    return counts;
  });
  module.def("require_exact_memory", &require_exact_memory);
  module.def("require_sparse_memory", &require_sparse_memory);
  module.attr("OUTLIER_NOISE") = kOutlierNoise;
  py::class_<GpLikelihood>(module, "Likelihood")
      .def(py::init(&make_likelihood))
      .def("evaluate", &evaluate);
}

}  // namespace gaussprop::python
