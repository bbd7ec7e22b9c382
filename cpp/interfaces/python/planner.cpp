#include "gaussprop/planner.hpp"

#include <pybind11/stl.h>

#include <deque>

#include "arrays.hpp"
#include "gaussprop/config.hpp"

namespace gaussprop::python {
namespace {

py::array copy(const Array& array) { return to_numpy(Array(array)); }

/// Each of `constraints` has a matrix or a piece, bounds, a probability and a penalty.
Planner make_planner(const System& system, const Costs& costs, Index horizon, py::handle lower,
                     py::handle upper, Index iterations, const std::vector<py::tuple>& constraints,
                     py::handle rate_limits, py::handle rate_weights, bool feedback) {
  std::deque<Argument> held;
  const auto required = [&](py::handle value, const char* name) -> ArrayView {
    return held.emplace_back(value, name);
  };
  const auto optional = [&](py::handle value, const char* name) {
    return value.is_none() ? ArrayView{} : required(value, name);
  };
  PlannerSettings settings{horizon, required(lower, "lower"), required(upper, "upper"), iterations};
  for (const py::tuple& each : constraints) {
    const bool is_piece = py::isinstance<Piece>(each[0]);
    settings.constraints.push_back(
        {is_piece ? ArrayView{} : required(each[0], "matrix"), required(each[1], "bounds"),
         required(each[2], "probability"), optional(each[3], "penalty"),
         is_piece ? std::optional(each[0].cast<Piece>()) : std::nullopt});
  }
  settings.rate_limits = optional(rate_limits, "rate_limits");
  settings.rate_weights = optional(rate_weights, "rate_weights");
  settings.feedback = feedback;
  return {system, costs, settings, config().threads};
}

py::tuple step(Planner& planner, py::handle mean, py::handle cov, py::handle reference,
               py::handle previous_control, py::handle lower, py::handle upper, py::handle bounds) {
  const Argument m(mean, "mean"), s(cov, "cov"), r = Argument::optional(reference, "reference");
  const Argument previous = Argument::optional(previous_control, "previous_control"),
                 least = Argument::optional(lower, "lower"),
                 most = Argument::optional(upper, "upper"),
                 levels = Argument::optional(bounds, "bounds");
  run_pieces([&] { planner.step(m, s, {r, previous, least, most, levels}); });
  const Plan& plan = planner.plan();
  return py::make_tuple(copy(plan.controls), copy(plan.trajectory.means),
                        copy(plan.trajectory.covs), plan.cost, plan.violation, plan.iterations,
                        static_cast<int>(plan.status), copy(plan.gains), copy(plan.margins),
                        copy(plan.excess));
}

py::tuple tighten(Planner& planner, py::handle states, py::handle controls, py::handle cov,
                  py::handle reference) {
  const Argument x(states, "states"), u(controls, "controls"), s(cov, "cov");
  const Argument r = Argument::optional(reference, "reference");
  run_pieces([&] { planner.tighten(x, u, s, r); });
  const Tightening& found = planner.tightening();
  return py::make_tuple(copy(found.margins), copy(found.gains), copy(found.covs));
}

}  // namespace

void bind_planner(py::module_ module) {
  py::class_<Planner>(module, "Planner")
      .def(py::init(&make_planner))
      .def("step", &step)
      .def("tighten", &tighten)
      .def("reset", [](Planner& planner, py::handle controls) {
        planner.reset(Argument::optional(controls, "controls"));
      });
}

}  // namespace gaussprop::python
