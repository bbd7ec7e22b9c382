#pragma once

#include "gaussprop/expected_cost.hpp"

namespace gaussprop {

/// Asks that each row of `matrix` times the state stay below its bound, at every step.
struct ChanceConstraints {
  ArrayView matrix;  ///< (C, E). The rest broadcast to (C,).
  ArrayView bounds;
  ArrayView probability;  ///< From 0.5 up to, but not including, 1.
  ArrayView penalty;      ///< The cost of each step's excess, per unit squared.
};

struct PlannerSettings {
  Index horizon;
  ArrayView lower, upper;  ///< The finite bounds of the controls. They broadcast to (U,).
  Index iterations = 30;   ///< The most rollouts, each with its gradient, in one step.
  std::optional<ChanceConstraints> constraints = {};
};

/// What a planner's step found. The arrays keep their places from step to step.
struct Plan {
  Array controls;         ///< (H, U). The first row is the one to apply.
  Trajectory trajectory;  ///< The states that they lead to.
  double cost = 0;        ///< With the penalties.
  double violation = 0;   ///< The largest excess over a constraint's bound, at its probability.
  Index iterations = 0;
  bool converged = false;
};

/// Receding-horizon control by projected L-BFGS. It has one owner.
class Planner {
 public:
  /// Throws std::invalid_argument if the arguments are not valid. The system has no policy. With
  /// one thread, `step` starts no thread and takes no lock.
  Planner(const System& system, const Costs& costs, const PlannerSettings& settings,
          int threads = 1);
  Planner(Planner&&) noexcept;
  Planner& operator=(Planner&&) noexcept;
  ~Planner();

  /// Plans from a state, (E,) and (E, E), starting with the last plan moved on by one step.
  /// Allocates nothing. A failure changes nothing.
  Status step(const double* mean, const double* cov) noexcept;

  /// As above, but checks the shapes too, throws std::invalid_argument, and hears interrupts.
  void step(const ArrayView& mean, const ArrayView& cov);

  const Plan& plan() const noexcept;

  /// Makes the next step start with `controls` (H, U), or else with the allowed controls nearest
  /// to zero. Throws std::invalid_argument if they are not valid.
  void reset(const ArrayView& controls = {});

 private:
  Status search(const double* mean, const double* cov, void (*between)());

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gaussprop
