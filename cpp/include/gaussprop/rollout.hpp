#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "gaussprop/piece.hpp"

// Predictions over many steps. Messages count steps from one.
namespace gaussprop {

/// How a state of E entries moves.
struct System {
  /// From the state and U controls to the change of state.
  Piece model;
  /// From the state to the controls. With it, a rollout is given no controls.
  std::optional<Piece> policy = {};
  /// If false, the model gives the next state rather than the change.
  bool differences = true;
  /// Whether each step adds the pieces' noise.
  bool noise = true;
};

/// How a Gaussian process's error at one step is related to its errors at others.
enum class ModelError {
  independent,  ///< Drawn afresh at each step, as in PILCO.
  persistent,   ///< Correlated as the posterior is at the steps' mean inputs.
};

/// Row-major arrays that the caller owns, with the start in front.
struct TrajectoryView {
  double* means;  ///< (H + 1, E).
  double* covs;   ///< (H + 1, E, E).
};

/// One caller's scratch memory for rollouts of H steps, sized once.
class Rollout {
 public:
  /// Throws std::invalid_argument if the pieces do not fit together. With one thread, `run` starts
  /// no thread and takes no lock.
  Rollout(const System& system, Index steps, ModelError model_error, int threads = 1);
  Rollout(Rollout&&) noexcept;
  Rollout& operator=(Rollout&&) noexcept;
  ~Rollout();

  /// Takes a start, (E,) and (E, E), and controls (H, U), which are not read under a policy.
  /// Allocates nothing. After a failure the outputs hold nothing of use.
  Status run(const double* mean, const double* cov, const double* controls,
             TrajectoryView out) noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Starts and control sequences whose leading axes broadcast against each other.
struct RolloutArguments {
  ArrayView mean;                      ///< (..., E).
  ArrayView cov;                       ///< (..., E, E).
  ArrayView controls = {};             ///< (..., H, U), or (H,) for one control.
  std::optional<Index> steps = {};     ///< H, which is needed where there are no controls.
  CovarianceTolerance tolerance = {};  ///< For `cov`.
};

struct RolloutShape {
  Shape batch;     ///< The leading axes.
  Index steps;     ///< H.
  Index controls;  ///< U, or zero under a policy.
};

/// Checks the shapes of the arguments, and reads no values. Throws std::invalid_argument.
RolloutShape rollout_shape(const System& system, const RolloutArguments& arguments);

struct Trajectory {
  Array means, covs;
};

/// A batch of rollouts, over threads. Bad input throws std::invalid_argument.
Trajectory rollout(const System& system, const RolloutArguments& arguments, ModelError model_error);

/// Each broadcasts to the shape of its part of a Trajectory, and is zero if it is not given.
struct TrajectoryCotangents {
  ArrayView means, covs;
  /// If false, an infinity or NaN is not refused, and makes the gradient of its own item NaN.
  bool require_finite = true;
};

/// The gradient of one number for each rollout, with the batch's axes in front.
struct RolloutGradient {
  Array wrt_controls;    ///< (..., H, U).
  Array wrt_parameters;  ///< (..., P), by the policy's parameters.
  Array wrt_mean;        ///< (..., E).
  Array wrt_cov;         ///< (..., E, E), symmetric.
};

/// The gradient of the sum of a rollout's means and covariances times their cotangents. It takes
/// one rollout and one reverse pass.
RolloutGradient rollout_vjp(const System& system, const RolloutArguments& arguments,
                            ModelError model_error, const TrajectoryCotangents& cotangents);

/// (..., particles, H + 1, E): sampled trajectories, each under one draw of every Gaussian process.
/// They depend on the seed, and not on the number of threads.
Array sample_rollouts(const System& system, const RolloutArguments& arguments, Index particles,
                      std::uint64_t seed);

}  // namespace gaussprop
