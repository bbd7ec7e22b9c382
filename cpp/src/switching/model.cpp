#include "switching/model.hpp"

#include <algorithm>
#include <numeric>

#include "base/checks.hpp"
#include "platform/parallel.hpp"
#include "switching/evidence.hpp"
#include "switching/markov.hpp"
#include "switching/mean_field.hpp"

namespace gaussprop {
namespace {

using namespace switching;

constexpr double kSamplerTolerance = 0.01;

/// Inference on any number of checked runs.
class Inference {
 public:
  Inference(const Model& model, const InferenceSettings& settings)
      : model_(model), settings_(settings) {
    check(settings);
    if (settings.method == InferenceMethod::automatic && !model.response.is_markov()) {
      parts_.emplace(model.parameters);
    }
  }

  Posterior posterior(const Run& run) const {
    if (settings_.method == InferenceMethod::mean_field) {
      MeanField field(model_, run, usable_threads(settings_.threads));
      field.converge(settings_);
      return field.posterior();
    }
    if (!parts_) return forward_backward(model_.parameters, model_.transitions, run);
    return sample(run, [](const auto&, const Sampler& sampler) { return sampler.posterior(); });
  }

  double score(const Run& run, Index paths) const {
    if (!parts_) return *posterior(run).evidence_bound;
    return sample(run, [&](const CollapsedRun& collapsed, const Sampler& sampler) {
      return estimate_evidence(collapsed, sampler, paths, settings_.seed,
                               usable_threads(settings_.threads));
    });
  }

  /// use(run) for each, once all are checked.
  template <class Use>
  auto map(const std::vector<Run>& runs, Use use) const {
    const Index count = static_cast<Index>(runs.size());
    const auto frames = [&](Index i) { return runs[i].y.shape[0]; };
    Index frames_left = 0;
    for (Index i = 0; i < count; ++i) {
      model_.parameters.check(runs[i], "[" + std::to_string(i) + "]");
      frames_left += frames(i);
    }
    std::vector<Index> order(runs.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](Index a, Index b) { return frames(a) > frames(b); });

    // A run well above one thread's share of the work uses all the threads by itself.
    std::vector<decltype(use(runs[0]))> results(runs.size());
    const int threads = usable_threads(settings_.threads);
    Index done = 0;
    for (; done < count && 2 * threads * frames(order[done]) > 3 * frames_left; ++done) {
      results[order[done]] = use(runs[order[done]]);
      frames_left -= frames(order[done]);
    }
    parallel_for(count - done, threads, [&](Index item, int) {
      const Index i = order[done + item];
      results[i] = use(runs[i]);
    });
    return results;
  }

 private:
  template <class Use>
  std::invoke_result_t<Use, CollapsedRun, Sampler> sample(const Run& run, Use use) const {
    require_room_to_sample(model_.parameters, run.y.shape[0]);
    const int threads = usable_threads(settings_.threads);
    const GibbsTables tables(*parts_, find_observed(run.y), true, threads);
    const CollapsedRun collapsed(tables, run);
    Sampler sampler(collapsed, settings_.seed, {}, threads);
    sampler.converge(settings_.max_iter, settings_.tol.value_or(kSamplerTolerance));
    return use(collapsed, sampler);
  }

  const Model& model_;
  const InferenceSettings settings_;
  std::optional<Decomposition> parts_;
};

}  // namespace

SwitchingModel::SwitchingModel(const SwitchingParameters& parameters)
    : model_(std::make_shared<const switching::Model>(parameters)) {}

SwitchingParameters SwitchingModel::parameters() const noexcept {
  const switching::Parameters& p = model_->parameters;
  return {p.means,
          p.covs,
          p.response,
          p.noise_cov,
          p.transition_logits,
          p.stimulus_weights,
          p.initial,
          p.baseline,
          p.typical_stimuli,
          p.noise_autocorrelation};
}

Posterior SwitchingModel::infer(const Run& run, const InferenceSettings& settings) const {
  const Inference inference(*model_, settings);
  model_->parameters.check(run, "");
  return inference.posterior(run);
}

std::vector<Posterior> SwitchingModel::infer(const std::vector<Run>& runs,
                                             const InferenceSettings& settings) const {
  const Inference inference(*model_, settings);
  return inference.map(runs, [&](const Run& run) { return inference.posterior(run); });
}

std::vector<double> SwitchingModel::score(const std::vector<Run>& runs,
                                          const InferenceSettings& given, Index n_paths) const {
  if (n_paths < 1 || n_paths > Sampler::kChains) {
    refuse("n_paths must be from 1 to %td, got %td", Sampler::kChains, n_paths);
  }
  InferenceSettings settings = given;
  settings.method = InferenceMethod::automatic;
  const Inference inference(*model_, settings);
  return inference.map(runs, [&](const Run& run) { return inference.score(run, n_paths); });
}

}  // namespace gaussprop
