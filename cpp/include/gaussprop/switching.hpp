#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "gaussprop/array.hpp"

// A hidden state x_t sets the distribution of a hidden activity z_t, which is seen through a slow
// response and noise:
//
//   p(x_t = j | x_{t-1} = i) = softmax_j(transition_logits_ij + stimulus_t . stimulus_weights_ij)
//   z_t | x_t = k  ~  N(means_k, covs_k),  and z is zero before a run's first frame
//   y_t = baseline + sum_l response_l z_{t-l} + e_t,  e_t ~ N(0, noise_cov)
//
// There are K states, D features, L lags, S stimuli and T frames. Bad input throws
// std::invalid_argument, with a message that names the argument and the cause.
namespace gaussprop {

/// Larger models and runs are refused, as are smaller ones that the memory at hand cannot hold.
struct SwitchingLimits {
  static constexpr Index states = 1'000, features = 10'000, lags = 2'000, noise_order = 32;
  /// In one run.
  static constexpr Index frames = 100'000'000;
};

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
  /// (D,), added to every frame without passing through the response. Optional: zero by default.
  ArrayView baseline = {};
  /// (M, S). An unknown stimulus is any of these rows, with equal probability. Optional.
  ArrayView typical_stimuli = {};
  /// (p,), the noise's correlation at lags 1 to p, which makes it autoregressive of that order.
  /// Optional: by default it is independent from frame to frame.
  ArrayView noise_autocorrelation = {};
};

/// One recording.
struct Run {
  /// (T, D). A missing frame is NaN throughout.
  ArrayView y;
  /// (T, S), exactly when the model has stimulus weights. Row t drives the transition into frame t.
  /// NaN is unknown, and needs `typical_stimuli`.
  ArrayView stimulus;
};

enum class InferenceMethod {
  /// Partly collapsed Gibbs sampling, or the exact recursions if the model is a hidden Markov one:
  /// a response of one lag, with independent noise.
  automatic,
  /// Coordinate ascent on the product over frames of q(x_t) q(z_t | x_t). It ignores the noise's
  /// autocorrelation.
  mean_field,
};

struct InferenceSettings {
  InferenceMethod method = InferenceMethod::automatic;
  /// The most sweeps over a run.
  Index max_iter = 10000;
  /// The sampler has converged when its probabilities' standard error, as a root mean square over
  /// frames, is below this: by default 0.01. Mean field has when a sweep moves every probability,
  /// and the activity in units of its prior standard deviation, by less: by default 1e-6. Zero runs
  /// all `max_iter` sweeps.
  std::optional<double> tol;
  std::uint64_t seed = 0;
  /// The most threads to use, or zero for all that the process may.
  int threads = 0;
};

struct Posterior {
  /// (T, K).
  Array state_probs;
  /// (T, D).
  Array activity_mean;
  bool converged = false;
  Index iterations = 0;
  /// A lower bound on log p(y). The sampler gives none, nor does any method for correlated noise.
  std::optional<double> evidence_bound;
  /// (T, D), and (T - 1, K, K) for the states at t and t + 1. Mean field gives neither.
  Array activity_var, pair_probs;
  /// The most probable path of the Markov chain that has these probabilities.
  std::vector<Index> path;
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

  /// Views that live as long as this model or a copy of it. `initial` and `baseline` are always
  /// given.
  SwitchingParameters parameters() const noexcept;

  Posterior infer(const Run& run, const InferenceSettings& settings = {}) const;

  /// Each result is what the run would give alone. Every run is checked before any is started.
  std::vector<Posterior> infer(const std::vector<Run>& runs,
                               const InferenceSettings& settings = {}) const;

  /// log p(y) of each run: exact for a hidden Markov model, and otherwise estimated from the
  /// sampler and twice `n_paths` of its paths, from 1 to 16. The settings' method is not used.
  std::vector<double> score(const std::vector<Run>& runs, const InferenceSettings& settings = {},
                            Index n_paths = 8) const;

  /// Draws one run. `stimulus` is as in Run.
  Simulation simulate(Index n_frames, const ArrayView& stimulus = {}, std::uint64_t seed = 0) const;

  const switching::Model& internals() const noexcept { return *model_; }

 private:
  std::shared_ptr<const switching::Model> model_;
};

/// The canonical double-gamma haemodynamic response at 0, tr, 2 tr, ... up to 32 seconds, scaled to
/// sum to one.
Array hrf(double tr);

}  // namespace gaussprop
