#include <algorithm>

#include "base/checks.hpp"
#include "gaussprop/switching_em.hpp"
#include "switching/sampler.hpp"

namespace gaussprop {

std::vector<int> draw_paths(const SwitchingParameters& given, const Run& run,
                            const std::vector<Index>& start, Index sweeps, std::uint64_t seed) {
  using namespace switching;
  const Parameters parameters(given);
  parameters.check(run, "");
  const Index T = run.y.shape[0];
  const auto is_state = [&](Index k) { return k >= 0 && k < parameters.states; };
  if (static_cast<Index>(start.size()) != T || !std::all_of(start.begin(), start.end(), is_state)) {
    refuse("start must hold a state for each frame");
  }
  require_room_to_sample(parameters, T);
  const Decomposition parts(parameters);
  const GibbsTables tables(parts, find_observed(run.y), false, 1);
  const CollapsedRun collapsed(tables, run);
  const Paths before = Eigen::Matrix<Index, Eigen::Dynamic, 1>::Map(start.data(), T)
                           .cast<int>()
                           .replicate(1, kDrawnPaths);
  Paths paths(T, kDrawnPaths);
  for (Index first = 0; first < kDrawnPaths; first += Chains::lanes()) {
    Chains chains(collapsed, seed, first, before);
    for (Index done = 0; done < sweeps; ++done) chains.sweep();
    chains.copy_labels(paths);
  }
  return {paths.data(), paths.data() + paths.size()};
}

void check_run(const Run& run, Index features, Index stimuli, bool stimulus_may_be_unknown,
               const std::string& name, const std::string& suffix) {
  switching::check_frames(name + suffix, run.y, features);
  switching::check_stimulus("stimulus" + suffix, run.stimulus, run.y.shape[0], stimuli,
                            stimulus_may_be_unknown);
}

}  // namespace gaussprop
