#pragma once

#include <string>
#include <vector>

#include "gaussprop/switching.hpp"
#include "linalg/dense.hpp"

namespace gaussprop::switching {

/// A model's parameters, checked and owned. Every rule of valid input is here.
struct Parameters {
  explicit Parameters(const SwitchingParameters& given);

  /// `suffix` follows each argument's name in a message, as "[2]" does for one of several runs.
  void check(const Run& run, const std::string& suffix) const;
  void check_stimulus(const ArrayView& stimulus, Index frames, const std::string& suffix) const;

  /// How many frames back the noise depends on.
  Index noise_order() const { return static_cast<Index>(noise_autocorrelation.values.size()); }

  Index states, features, stimuli;
  Array means, covs, response, noise_cov, transition_logits, stimulus_weights, initial, baseline,
      typical_stimuli, noise_autocorrelation;
  /// Each covariance as F F'. The noise's F is lower triangular.
  std::vector<Matrix> cov_roots;
  Matrix noise_root;
};

void check_frames(const std::string& name, const ArrayView& y, Index features);
void check_stimulus(const std::string& name, const ArrayView& stimulus, Index frames, Index stimuli,
                    bool may_be_unknown);
void check(const InferenceSettings& settings);

/// The threads to use, given a request as in InferenceSettings.
int usable_threads(int request);

/// Whether each frame was observed.
using Observed = std::vector<char>;
Observed find_observed(const ArrayView& y);

}  // namespace gaussprop::switching
