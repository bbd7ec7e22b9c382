#include "gaussprop/identification.hpp"

#include <pybind11/stl.h>

#include "arrays.hpp"

namespace gaussprop::python {
namespace {

using namespace identification;
using namespace pybind11::literals;
using Indices = std::vector<Index>;

/// From any object that has the fields of a Model as attributes.
Model model_of(const py::object& given) {
  const auto array = [&](const char* name) { return Array(Argument(given.attr(name), name)); };
  return {given.attr("n_integrators").cast<Index>(),
          given.attr("n_angles").cast<Index>(),
          array("parameters"),
          array("transition_centres"),
          array("observation_centres"),
          array("process_cov"),
          array("noise_var"),
          given.attr("disturbance_time").cast<double>(),
          array("typical_states"),
          array("initial_cov")};
}

/// The arrays of an object that has the fields of Logs as attributes.
struct HeldLogs {
  explicit HeldLogs(const py::object& given)
      : outputs(given.attr("outputs"), "outputs"),
        controls(given.attr("controls"), "controls"),
        logs{outputs, controls, given.attr("starts").cast<Indices>(),
             given.attr("ends").cast<Indices>()} {}

  Argument outputs, controls;
  Logs logs;
};

py::dict noise_of(Model&& model) {
  return py::dict("process_cov"_a = to_numpy(std::move(model.process_cov)),
                  "noise_var"_a = to_numpy(std::move(model.noise_var)),
                  "disturbance_time"_a = model.disturbance_time);
}

}  // namespace

void bind_identification(py::module_ module) {
  module.attr("INDUCING_VARIANCE") = kInducingVariance;
  module.def(
      "fit",
      [](const py::object& model, const py::object& logs, const py::object& prior_mean,
         Indices groups, std::vector<double> precisions, Index first_learned, Index iterations,
         double horizon, double least_variance, Index folds) -> py::object {
        const Model start = model_of(model);
        const HeldLogs held(logs);
        const Argument mean(prior_mean, "prior_mean");
        const Prior prior{mean, std::move(groups), std::move(precisions), first_learned};
        Fit found = without_gil([&] {
          return fit(start, held.logs, prior, {iterations, horizon, least_variance, folds});
        });
        if (!found.finite) return py::none();
        const py::array parameters = to_numpy(std::move(found.model.parameters));
        return py::make_tuple(parameters, noise_of(std::move(found.model)),
                              to_numpy(std::move(found.states)), found.precisions,
                              found.least_variance, to_numpy(std::move(found.posterior_factor)),
                              to_numpy(std::move(found.held_out_shifts)));
      });
  module.def("fit_noise", [](const py::object& model, const py::object& logs, Index iterations) {
    const Model start = model_of(model);
    const HeldLogs held(logs);
    return noise_of(without_gil([&] { return fit_noise(start, held.logs, iterations); }));
  });
  module.def("forecast", [](const py::object& model, const py::object& logs, Indices which,
                            Indices origins, Indices lengths, const py::object& deviations,
                            const py::object& held_out_shifts) {
    const Model own = model_of(model);
    const HeldLogs held(logs);
    const Windows windows{std::move(which), std::move(origins), std::move(lengths)};
    const Argument root = Argument::optional(deviations, "deviations"),
                   shifts = Argument::optional(held_out_shifts, "held_out_shifts");
    Forecasts found = without_gil([&] { return forecast(own, held.logs, windows, root, shifts); });
    return py::make_tuple(to_numpy(std::move(found.means)), to_numpy(std::move(found.covs)),
                          to_numpy(std::move(found.held_out_changes)),
                          to_numpy(std::move(found.state_means)),
                          to_numpy(std::move(found.state_covs)));
  });
}

}  // namespace gaussprop::python
