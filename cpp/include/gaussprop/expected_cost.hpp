#pragma once

#include "gaussprop/rollout.hpp"

// The expected cost of a rollout, and its gradient.
namespace gaussprop {

/// Pieces with one output.
struct Costs {
  /// Paid after each step. It takes the new state, or that and the control that led to it.
  Piece step;
  /// Paid once more, on the last state.
  std::optional<Piece> terminal = {};
};

/// Row-major arrays that the caller owns. Any may be null.
struct CostGradientView {
  double* controls = nullptr;  ///< (H, U).
  double* mean = nullptr;      ///< (E,).
  double* cov = nullptr;       ///< (E, E), symmetric.
};

/// One caller's scratch memory for rollouts of H steps and their reverse passes, sized once.
class CostWorkspace {
 public:
  /// Throws std::invalid_argument if the pieces do not fit together. With one thread, `evaluate`
  /// starts no thread and takes no lock.
  CostWorkspace(const System& system, const Costs& costs, Index steps, int threads = 1,
                ModelError model_error = ModelError::persistent);
  CostWorkspace(CostWorkspace&&) noexcept;
  CostWorkspace& operator=(CostWorkspace&&) noexcept;
  ~CostWorkspace();

  /// Takes what Rollout::run does. Allocates nothing. After a failure the outputs hold nothing of
  /// use.
  Status evaluate(const double* mean, const double* cov, const double* controls, double& cost,
                  CostGradientView gradient) noexcept;

  /// As above, but calls `between` after each step, and throws what that does.
  Status evaluate(const double* mean, const double* cov, const double* controls, double& cost,
                  CostGradientView gradient, void (*between)());

  /// After evaluate: the states that it passed through, (H + 1, E) and (H + 1, E, E).
  const Trajectory& trajectory() const noexcept;

  /// After evaluate: the gradient by the policy's parameters, (P,). This call allocates.
  Array parameter_gradient();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct ExpectedCost : RolloutGradient {
  Array cost;  ///< It has the batch's axes.
};

/// A batch, over threads. Bad input throws std::invalid_argument.
ExpectedCost expected_cost(const System& system, const Costs& costs,
                           const RolloutArguments& arguments,
                           ModelError model_error = ModelError::persistent);

}  // namespace gaussprop
