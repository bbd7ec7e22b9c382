#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "gaussprop/array.hpp"

// A hidden state x_t sets the distribution of a hidden activity z_t, which is seen through a slow
// response and noise:
//
//   p(x_t = j | x_{t-1} = i) = softmax_j(transition_logits_ij + stimulus_t . stimulus_weights_ij)
//   z_t | x_t = k  ~  N(means_k, covs_k),  and z is zero before a run's first frame
//   y_t = sum_l response_l z_{t-l} + N(0, noise_cov)
//
// There are K states, D features, L lags, S stimuli and T frames. Bad input throws
// std::invalid_argument, with a message that names the argument and the cause.
namespace gaussprop {

struct SwitchingParameters {
  /// (K, D).
  ArrayView means;
  /// (K, D, D), each positive semi-definite.
  ArrayView covs;
  /// (L,) for all features, (L, D) for each, or (L, D, D) from activity (last axis) to y.
  ArrayView response;
  /// (D, D), positive definite.
  ArrayView noise_cov;
  /// (K, K), from the row's state to the column's. Minus infinity forbids a transition.
  ArrayView transition_logits;
  /// (S, K, K). Optional.
  ArrayView stimulus_weights;
  /// (K,), the probabilities of the first state. Optional: uniform by default.
  ArrayView initial;
};

/// One recording.
struct Run {
  /// (T, D).
  ArrayView y;
  /// (T, S), exactly when the model has stimulus weights. Row t drives the transition into frame t.
  ArrayView stimulus;
};

enum class InferenceMethod {
  /// The library's choice: at present, mean field.
  automatic,
  /// Coordinate ascent on the product over frames of q(x_t) q(z_t | x_t).
  mean_field,
};

struct InferenceSettings {
  InferenceMethod method = InferenceMethod::automatic;
  /// The most sweeps over a run.
  Index max_iter = 10000;
  /// A run has converged when a sweep moves every probability, and the activity in units of its
  /// prior standard deviation, by less than this. Zero runs all `max_iter` sweeps.
  double tol = 1e-6;
};

struct Posterior {
  /// (T, K).
  Array state_probs;
  /// (T, D).
  Array activity_mean;
  bool converged = false;
  Index iterations = 0;
  /// A lower bound on log p(y).
  double evidence_bound = 0;
};

struct Simulation {
  /// (T, D).
  Array y;
  /// T states, counted from zero.
  std::vector<Index> states;
  /// (T, D).
  Array activity;
};

namespace switching {
struct Model;
}

/// Immutable, cheap to copy, and safe to share between threads. No result depends on the number of
/// threads.
class SwitchingModel {
 public:
  /// Copies the parameters.
  explicit SwitchingModel(const SwitchingParameters& parameters);

  /// Views that live as long as this model or a copy of it. `initial` is always given.
  SwitchingParameters parameters() const noexcept;

  Posterior infer(const Run& run, const InferenceSettings& settings = {}) const;

  /// Each result is what the run would give alone. Every run is checked before any is started.
  std::vector<Posterior> infer(const std::vector<Run>& runs,
                               const InferenceSettings& settings = {}) const;

  /// Draws one run. `stimulus` is as in Run.
  Simulation simulate(Index n_frames, const ArrayView& stimulus = {}, std::uint64_t seed = 0) const;

 private:
  std::shared_ptr<const switching::Model> model_;
};

/// The canonical double-gamma haemodynamic response at 0, tr, 2 tr, ... up to 32 seconds, scaled to
/// sum to one.
Array hrf(double tr);

}  // namespace gaussprop
