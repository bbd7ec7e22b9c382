#pragma once

#include "gaussprop/switching.hpp"

// The E-step of stochastic EM for the switching model.
namespace gaussprop {

/// Which responses the statistics must be able to re-estimate.
enum class ResponseLearning {
  none,
  /// `response` has one axis.
  shared,
  /// `response` has two axes, and `noise_cov` is diagonal.
  per_feature,
};

/// Sums over one run's frames, averaged over draws from its posterior. Those of several runs add.
struct SwitchingStatistics {
  /// By state, of 1, z - means_k and its square: (K,), (K, D) and (K, D, D).
  Array counts, deviations, squares;
  /// The first state, (K,), and the transitions, (K, K).
  Array first, pairs;
  /// Of 1 and of the noise, over the observed frames: (L,) and (L, D). Row l is for frame l, and
  /// the last is for all later frames too.
  Array frames, noise;
  /// (D, D).
  Array noise_squares;
  /// With a = the last L values of one feature of z, in units of the noise: the sums of a a' and of
  /// a times the noise, (D, L, L) and (D, L). If the response is shared, only the sums over D
  /// count.
  Array lagged_squares, lagged_noise;
};

/// Where a run's chains stand between E-steps.
struct SwitchingChains {
  static constexpr Index kCount = 8;
  std::uint64_t seed = 0;
  /// (kCount, T), each chain's labels. Empty before the first step.
  std::vector<int> labels;
};

/// Moves each run's chains on by a few sweeps, and returns its statistics. A run's result does not
/// depend on the others. `threads` is as in InferenceSettings.
std::vector<SwitchingStatistics> expect(const SwitchingParameters& parameters,
                                        const std::vector<Run>& runs,
                                        std::vector<SwitchingChains>& chains,
                                        ResponseLearning learning, int threads);

/// Throws unless each run is valid for a model of these numbers of features and stimuli.
void check_runs(const std::vector<Run>& runs, Index features, Index stimuli, const char* name);

}  // namespace gaussprop
