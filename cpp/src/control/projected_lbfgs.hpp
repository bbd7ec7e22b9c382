#pragma once

#include "linalg/dense.hpp"

namespace gaussprop::loops {

/// Minimises over a box by projected L-BFGS with backtracking, in units where one is a long step.
/// The caller evaluates each trial, and so holds the budget. Nothing allocates after set-up.
class ProjectedLbfgs {
 public:
  explicit ProjectedLbfgs(Index size) : trial(size), lower(size), upper(size), size_(size) {}

  /// The point to evaluate next. Set it and the box before `start`.
  Vector trial, lower, upper;

  /// Takes the value and gradient at the first trial.
  void start(double value, const Vector& gradient) noexcept;

  /// Takes those at a later trial, and says whether it is the new best. The value may be infinite.
  bool update(double value, const Vector& gradient) noexcept;

  /// Whether no progress is left to make.
  bool converged() const noexcept { return converged_; }

 private:
  void choose_direction() noexcept;
  void propose() noexcept;

  /// The pairs in the history. They cost little beside a rollout.
  static constexpr Index kMemory = 20;

  Index size_;
  Vector best_{size_}, gradient_{size_}, free_{size_}, direction_{size_};
  Vector alpha_{kMemory}, curvature_{kMemory};
  /// The latest changes of the point and of the gradient, as columns of a ring.
  Matrix delta_x_history_{size_, kMemory}, delta_gradient_history_{size_, kMemory};
  Index pairs_ = 0;
  double value_ = 0, step_size_ = 1;
  /// The length of the next step that has no curvature to go by.
  double gradient_step_ = 0;
  bool converged_ = false;
};

}  // namespace gaussprop::loops
