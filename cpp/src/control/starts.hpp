#pragma once

#include "control/shooting.hpp"

namespace gaussprop::control {

/// The plans that a search can start from. Each call but the constructor takes `points` in which
/// only the first row is set, fills the rest within the controls' limits, and evaluates the problem
/// there. Only the constructor allocates.
class Starts {
 public:
  explicit Starts(Shooting& problem);

  /// An earlier plan and its covariances, moved on by one step.
  Status moved_on(const RowMatrix& last, const RowMatrix& covs, RowMatrix& points);

  /// The states that `controls` (H, U) lead to.
  Status simulated(const RowMatrix& controls, RowMatrix& points);

  /// As simulated, for the controls of `other` mirrored between their bounds.
  Status reversed(const RowMatrix& other, RowMatrix& points);

  /// The state and the controls held still, as an unstable plant's simulation would not be.
  Status still(RowMatrix& points);

  /// The `reference` or, if that is null, a straight line to the cost's target.
  Status aimed(const double* reference, RowMatrix& points);

  /// Whether the cost's target says where any entry of a point should be.
  bool can_aim() const noexcept;

  /// Whether every control of a plan leans on one bound nearly throughout. That is often a minimum
  /// that is only local, as for a pendulum that pushes where it should swing.
  bool is_saturated(const RowMatrix& points) const noexcept;

 private:
  void clip_controls(Index k, RowMatrix& points) const noexcept;
  Status simulate(RowMatrix& points);
  Status evaluate(RowMatrix& points);

  Shooting& problem_;
  const Index H = problem_.sizes.H, E = problem_.sizes.E, U = problem_.sizes.U;
  /// Where each entry of a point is in the cost's target, or -1.
  const std::vector<Index> target_places_;
  const RowMatrix no_gaps_;
};

}  // namespace gaussprop::control
