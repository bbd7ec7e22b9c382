#pragma once

#include <array>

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
  /// With e the noise's innovations, and c those of the indicators of frames 0 to L - 1 (the last
  /// is 1 at all later frames too): the sums of c c', c e' and e e', (L, L), (L, D) and (D, D).
  Array indicator_squares, noise, noise_squares;
  /// For lags 0 to the noise's order, in units of the noise's covariance: of its squared change
  /// over that many frames, or at lag 0 of its square, and of 1. The noise in gaps is drawn too.
  Array variogram, variogram_pairs;
  /// With a the innovations of the last L values of one feature of z, in units of the noise: the
  /// sums of a a' and of a e, (D, L, L) and (D, L). If the response is shared, only the sums over D
  /// count.
  Array lagged_squares, lagged_noise;

  std::array<Array*, 12> all() {
    return {&counts,    &deviations,        &squares,        &first,
            &pairs,     &indicator_squares, &noise,          &noise_squares,
            &variogram, &variogram_pairs,   &lagged_squares, &lagged_noise};
  }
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

/// A quick estimate of each run's log p(y), from chains that `expect` has moved.
std::vector<double> rough_scores(const SwitchingParameters& parameters,
                                 const std::vector<Run>& runs,
                                 const std::vector<SwitchingChains>& chains, int threads);

/// Throws unless each run is valid for a model of these numbers of features and stimuli.
void check_runs(const std::vector<Run>& runs, Index features, Index stimuli, const char* name);

}  // namespace gaussprop
