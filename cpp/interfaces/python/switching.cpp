#include "gaussprop/switching.hpp"

#include <pybind11/stl.h>

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "arrays.hpp"
#include "gaussprop/compat_switching.hpp"
#include "gaussprop/switching_em.hpp"
#include "gaussprop/switching_record.hpp"
#include "gaussprop/switching_stream.hpp"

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

using Runs = std::vector<std::pair<py::object, py::object>>;

std::vector<Run> read_runs(Arguments& arguments, const Runs& pairs) {
  std::vector<Run> runs;
  for (const auto& [y, stimulus] : pairs) {
    runs.push_back(arguments.run(y, stimulus, "[" + std::to_string(runs.size()) + "]"));
  }
  return runs;
}

py::object or_none(Array&& array) {
  if (array.shape.rank() == 0) return py::none();
  return to_numpy(std::move(array));
}

py::array_t<Index> to_labels(const std::vector<Index>& path) {
  return py::array_t<Index>(static_cast<Index>(path.size()), path.data());
}

SwitchingParameters read_parameters(Arguments& arguments, const py::sequence& p) {
  return {arguments.required(p[0], "means"),
          arguments.required(p[1], "covs"),
          arguments.required(p[2], "response"),
          arguments.required(p[3], "noise_cov"),
          arguments.required(p[4], "transition_logits"),
          arguments.optional(p[5], "stimulus_weights"),
          arguments.optional(p[6], "initial"),
          arguments.optional(p[7], "baseline"),
          arguments.optional(p[8], "typical_stimuli"),
          arguments.optional(p[9], "noise_autocorrelation")};
}

SwitchingModel make_model(const py::sequence& given) {
  Arguments arguments;
  const SwitchingParameters parameters = read_parameters(arguments, given);
  return without_gil([&] { return SwitchingModel(parameters); });
}

py::tuple parameters(py::handle self) {
  const SwitchingParameters p = self.cast<const SwitchingModel&>().parameters();
  const auto view = [&](const ArrayView& array) { return read_only(array, self); };
  return py::make_tuple(view(p.means), view(p.covs), view(p.response), view(p.noise_cov),
                        view(p.transition_logits), view(p.stimulus_weights), view(p.initial),
                        view(p.baseline), view(p.typical_stimuli), view(p.noise_autocorrelation));
}

py::tuple to_tuple(Posterior&& posterior) {
  return py::make_tuple(to_numpy(std::move(posterior.state_probs)),
                        to_numpy(std::move(posterior.activity_mean)), posterior.converged,
                        posterior.iterations, posterior.evidence_bound,
                        or_none(std::move(posterior.activity_var)),
                        or_none(std::move(posterior.pair_probs)), to_labels(posterior.path));
}

py::list infer_runs(const SwitchingModel& model, const Runs& pairs,
                    const InferenceSettings& settings) {
  Arguments arguments;
  const std::vector<Run> runs = read_runs(arguments, pairs);
  py::list results;
  for (Posterior& posterior : without_gil([&] { return model.infer(runs, settings); })) {
    results.append(to_tuple(std::move(posterior)));
  }
  return results;
}

std::vector<double> score(const SwitchingModel& model, const Runs& pairs,
                          const InferenceSettings& settings, Index n_paths) {
  Arguments arguments;
  const std::vector<Run> runs = read_runs(arguments, pairs);
  return without_gil([&] { return model.score(runs, settings, n_paths); });
}

using Indices = py::array_t<Index, py::array::c_style | py::array::forcecast>;

std::vector<Index> to_vector(const Indices& values) {
  return {values.data(), values.data() + values.size()};
}

py::tuple baum_welch(py::handle means, py::handle covs, py::handle transitions,
                     const Indices& tables, const Indices& frames, py::handle points,
                     py::handle weights, const Indices& labels) {
  Arguments arguments;
  const HmmParameters model{arguments.required(means, "means"), arguments.required(covs, "covs"),
                            arguments.required(transitions, "transitions")};
  const HmmSequence sequence{to_vector(tables), to_vector(frames),
                             arguments.required(points, "points"),
                             arguments.required(weights, "weights"), to_vector(labels)};
  HmmStatistics s = without_gil([&] { return hmm_statistics(model, sequence); });
  return py::make_tuple(s.log_likelihood, to_numpy(std::move(s.state_probs)),
                        to_numpy(std::move(s.pairs)), to_numpy(std::move(s.counts)),
                        to_numpy(std::move(s.deviations)), to_numpy(std::move(s.squares)));
}

py::array_t<int> draw(const py::sequence& given, py::handle y, py::handle stimulus,
                      const Indices& start, Index sweeps, std::uint64_t seed) {
  Arguments arguments;
  const SwitchingParameters parameters = read_parameters(arguments, given);
  const Run run = arguments.run(y, stimulus, "");
  const std::vector<Index> first = to_vector(start);
  const auto paths = without_gil([&] { return draw_paths(parameters, run, first, sweeps, seed); });
  return py::array_t<int>({kDrawnPaths, run.y.shape[0]}, paths.data());
}

void check(py::handle y, py::handle stimulus, Index features, Index stimuli, bool may_be_unknown,
           const std::string& name, const std::string& suffix) {
  Arguments arguments;
  check_run(arguments.run(y, stimulus, suffix), features, stimuli, may_be_unknown, name, suffix);
}

py::tuple update(SwitchingStream& stream, py::handle y, py::handle stimulus) {
  Arguments arguments;
  const Run frame = arguments.run(y, stimulus, "");
  StreamEstimate estimate = without_gil([&] { return stream.update(frame.y, frame.stimulus); });
  return py::make_tuple(to_numpy(std::move(estimate.filtered)),
                        or_none(std::move(estimate.lagged)));
}

py::tuple simulate(const SwitchingModel& model, Index n_frames, py::handle stimulus,
                   std::uint64_t seed) {
  const Argument driven = Argument::optional(stimulus, "stimulus");
  Simulation run = without_gil([&] { return model.simulate(n_frames, driven, seed); });
  return py::make_tuple(to_numpy(std::move(run.y)), to_labels(run.states),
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
  py::class_<InferenceSettings>(module, "Settings")
      .def(py::init<InferenceMethod, Index, std::optional<double>, std::uint64_t, int>());
  module.attr("MAX_ITER") = InferenceSettings{}.max_iter;
  py::class_<SwitchingModel>(module, "Model")
      .def(py::init(&make_model))
      .def("parameters", &parameters)
      .def("to_record", &to_record)
      .def_static("from_record", &restore_switching_model, Unlocked())
      .def("infer_runs", &infer_runs)
      .def("score", &score)
      .def("simulate", &simulate);
  module.attr("MOST_STATES") = SwitchingLimits::states;
  module.attr("MOST_NOISE_ORDER") = SwitchingLimits::noise_order;
  module.def("hmm_statistics", &baum_welch);
  module.def("draw_paths", &draw);
  module.def("check_run", &check);
  py::class_<SwitchingStream>(module, "Stream")
      .def(py::init<const SwitchingModel&, std::optional<Index>, std::uint64_t>())
      .def_property_readonly("lag", &SwitchingStream::lag)
      .def_property_readonly("frames", &SwitchingStream::frames)
      .def("update", &update);
  module.def("hrf", [](double tr) { return to_numpy(hrf(tr)); });
  module.def("ssm_variational_density", &ssm_variational_density);
}

}  // namespace gaussprop::python
