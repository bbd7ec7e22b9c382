#include "gaussprop/switching.hpp"

#include <pybind11/stl.h>

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "arrays.hpp"
#include "gaussprop/compat_switching.hpp"
#include "gaussprop/switching_record.hpp"

namespace gaussprop::python {
namespace {

/// Keeps converted arguments alive while the core reads their views.
class Arguments {
 public:
  ArrayView required(py::handle value, const std::string& name) {
    return held_.emplace_back(value, name.c_str());
  }
  ArrayView optional(py::handle value, const std::string& name) {
    return value.is_none() ? ArrayView{} : required(value, name);
  }
  Run run(py::handle y, py::handle stimulus, const std::string& suffix) {
    return {required(y, "y" + suffix), optional(stimulus, "stimulus" + suffix)};
  }

 private:
  std::deque<Argument> held_;
};

template <class Call>
auto without_gil(const Call& call) {
  const py::gil_scoped_release release;
  return call();
}

SwitchingModel make_model(py::handle means, py::handle covs, py::handle response,
                          py::handle noise_cov, py::handle logits, py::handle weights,
                          py::handle initial) {
  Arguments arguments;
  const SwitchingParameters parameters{arguments.required(means, "means"),
                                       arguments.required(covs, "covs"),
                                       arguments.required(response, "response"),
                                       arguments.required(noise_cov, "noise_cov"),
                                       arguments.required(logits, "transition_logits"),
                                       arguments.optional(weights, "stimulus_weights"),
                                       arguments.optional(initial, "initial")};
  return without_gil([&] { return SwitchingModel(parameters); });
}

py::tuple parameters(py::handle self) {
  const SwitchingParameters p = self.cast<const SwitchingModel&>().parameters();
  const auto view = [&](const ArrayView& array) { return read_only(array, self); };
  return py::make_tuple(view(p.means), view(p.covs), view(p.response), view(p.noise_cov),
                        view(p.transition_logits), view(p.stimulus_weights), view(p.initial));
}

py::tuple to_tuple(Posterior&& posterior) {
  return py::make_tuple(to_numpy(std::move(posterior.state_probs)),
                        to_numpy(std::move(posterior.activity_mean)), posterior.converged,
                        posterior.iterations, posterior.evidence_bound);
}

py::tuple infer(const SwitchingModel& model, py::handle y, py::handle stimulus,
                const InferenceSettings& settings) {
  Arguments arguments;
  const Run run = arguments.run(y, stimulus, "");
  return to_tuple(without_gil([&] { return model.infer(run, settings); }));
}

py::list infer_runs(const SwitchingModel& model,
                    const std::vector<std::pair<py::object, py::object>>& pairs,
                    const InferenceSettings& settings) {
  Arguments arguments;
  std::vector<Run> runs;
  for (const auto& [y, stimulus] : pairs) {
    runs.push_back(arguments.run(y, stimulus, "[" + std::to_string(runs.size()) + "]"));
  }
  py::list results;
  for (Posterior& posterior : without_gil([&] { return model.infer(runs, settings); })) {
    results.append(to_tuple(std::move(posterior)));
  }
  return results;
}

py::tuple simulate(const SwitchingModel& model, Index n_frames, py::handle stimulus,
                   std::uint64_t seed) {
  const Argument driven = Argument::optional(stimulus, "stimulus");
  Simulation run = without_gil([&] { return model.simulate(n_frames, driven, seed); });
  return py::make_tuple(to_numpy(std::move(run.y)), py::array_t<Index>(n_frames, run.states.data()),
                        to_numpy(std::move(run.activity)));
}

py::tuple ssm_variational_density(const py::dict& params, const py::dict& data, bool literal) {
  using namespace pybind11::literals;
  Arguments arguments;
  const auto p = [&](const char* name) {
    return arguments.optional(params[name], std::string("params.") + name);
  };
  const auto d = [&](const char* name) {
    return arguments.optional(data[name], std::string("data.") + name);
  };
  const compat::SsmParams model{p("H"),     p("mu_z"), p("invSigma_z"), p("invSigma_eps"),
                                p("omega"), p("W"),    p("u")};
  const compat::SsmData run{d("D"), d("L"), d("T"), d("K"), d("tol"), d("y"), d("s"), d("u_idx")};
  auto result = without_gil([&] { return compat::ssm_variational_density(model, run, literal); });
  const py::dict fields("alpha"_a = to_numpy(std::move(result.alpha)),
                        "invSigma_qz"_a = to_numpy(std::move(result.invSigma_qz)),
                        "Sigma_qz"_a = to_numpy(std::move(result.Sigma_qz)),
                        "mu_qz"_a = to_numpy(std::move(result.mu_qz)),
                        "q_x"_a = to_numpy(std::move(result.q_x)));
  return py::make_tuple(fields, result.converged);
}

}  // namespace

void bind_switching(py::module_ module) {
  py::enum_<InferenceMethod>(module, "Method")
      .value("auto", InferenceMethod::automatic)
      .value("mean_field", InferenceMethod::mean_field);
  py::class_<InferenceSettings>(module, "Settings").def(py::init<InferenceMethod, Index, double>());
  module.attr("MAX_ITER") = InferenceSettings{}.max_iter;
  module.attr("TOL") = InferenceSettings{}.tol;
  py::class_<SwitchingModel>(module, "Model")
      .def(py::init(&make_model))
      .def("parameters", &parameters)
      .def("to_record", &to_record)
      .def_static("from_record", &restore_switching_model, py::call_guard<py::gil_scoped_release>())
      .def("infer", &infer)
      .def("infer_runs", &infer_runs)
      .def("simulate", &simulate);
  module.def("hrf", [](double tr) { return to_numpy(hrf(tr)); });
  module.def("ssm_variational_density", &ssm_variational_density);
}

}  // namespace gaussprop::python
