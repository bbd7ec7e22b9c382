#include "switching/model.hpp"

#include <algorithm>
#include <numeric>

#include "base/parallel.hpp"
#include "switching/mean_field.hpp"
#include "switching/simulate.hpp"

namespace gaussprop {
namespace {

Posterior infer_checked(const switching::Model& model, const Run& run,
                        const InferenceSettings& settings) {
  switching::MeanField field(model, run);
  field.converge(settings);
  return field.posterior();
}

}  // namespace

SwitchingModel::SwitchingModel(const SwitchingParameters& parameters)
    : model_(std::make_shared<const switching::Model>(parameters)) {}

SwitchingParameters SwitchingModel::parameters() const noexcept {
  const switching::Parameters& p = model_->parameters;
  return {p.means,  p.covs, p.response, p.noise_cov, p.transition_logits, p.stimulus_weights,
          p.initial};
}

Posterior SwitchingModel::infer(const Run& run, const InferenceSettings& settings) const {
  switching::check(settings);
  model_->parameters.check(run, "");
  return infer_checked(*model_, run, settings);
}

std::vector<Posterior> SwitchingModel::infer(const std::vector<Run>& runs,
                                             const InferenceSettings& settings) const {
  switching::check(settings);
  const Index count = static_cast<Index>(runs.size());
  const auto frames = [&](Index i) { return runs[i].y.shape[0]; };
  Index frames_left = 0;
  for (Index i = 0; i < count; ++i) {
    model_->parameters.check(runs[i], "[" + std::to_string(i) + "]");
    frames_left += frames(i);
  }
  std::vector<Index> order(runs.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index a, Index b) { return frames(a) > frames(b); });

  // A run well above one thread's share of the work uses all the threads by itself.
  std::vector<Posterior> posteriors(runs.size());
  const int threads = max_threads();
  Index done = 0;
  for (; done < count && 2 * threads * frames(order[done]) > 3 * frames_left; ++done) {
    posteriors[order[done]] = infer_checked(*model_, runs[order[done]], settings);
    frames_left -= frames(order[done]);
  }
  parallel_for(count - done, threads, [&](Index item, int) {
    const Index i = order[done + item];
    posteriors[i] = infer_checked(*model_, runs[i], settings);
  });
  return posteriors;
}

Simulation SwitchingModel::simulate(Index n_frames, const ArrayView& stimulus,
                                    std::uint64_t seed) const {
  return switching::simulate(*model_, n_frames, stimulus, seed);
}

}  // namespace gaussprop
