#include "base/checks.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"
#include "switching/model.hpp"
#include "switching/random.hpp"
#include "switching/whitening.hpp"

namespace gaussprop {

Simulation SwitchingModel::simulate(Index frames, const ArrayView& stimulus,
                                    std::uint64_t seed) const {
  using namespace switching;
  const Parameters& parameters = model_->parameters;
  const Index K = parameters.states, D = parameters.features;
  if (frames < 1) refuse("n_frames must be at least 1, got %td", frames);
  parameters.check_stimulus(stimulus, frames, "");
  const Index per_frame =
      3 * D + 4 + (parameters.stimuli > 0 ? model_->transitions.table_size() : 0);
  require_memory(sizeof(double) * static_cast<double>(frames) * static_cast<double>(per_frame),
                 "a simulation of n_frames = " + std::to_string(frames), "simulate shorter runs");

  TransitionTables tables(model_->transitions, stimulus, frames);
  Buffer memory(tables.size());
  const simd::Chain chain = tables.fill(memory.data(), max_threads());

  Random random(seed);
  Vector standard(D);
  const auto draw = [&]() -> const Vector& {
    for (double& value : standard) value = random.normal();
    return standard;
  };
  Simulation run{Array({frames, D}), std::vector<Index>(frames), Array({frames, D})};
  auto y = columns(run.y), z = columns(run.activity);
  for (Index t = 0; t < frames; ++t) {
    if (t % kFramesPerInterruptCheck == 0) check_interrupt();
    const Index k = run.states[t] = random.category(
        t == 0 ? chain.log_initial : chain.log_transitions[t] + run.states[t - 1] * padded(K), K);
    z.col(t).noalias() = parameters.cov_roots[k] * draw();
    z.col(t) += columns(parameters.means.data(), K, D).col(k);
    y.col(t).noalias() = parameters.noise_root * draw();
  }
  Whitening(parameters.noise_autocorrelation, Observed(frames, true)).colour(y);
  y += convolve(parameters.response, z);
  y.colwise() += columns(parameters.baseline.data(), 1, D).col(0);
  return run;
}

}  // namespace gaussprop
