#pragma once

#include "control/quadratic_program.hpp"
#include "gaussprop/status.hpp"

namespace gaussprop::control {

/// The hard limits on a plan's controls, and on their changes from step to step.
class ControlLimits {
 public:
  /// `rate_limits` (U,) is infinite for a control that has none.
  ControlLimits(Index horizon, const Vector& rate_limits);

  /// Sets the bounds (H, U), which are valid, and the controls applied last (U,), which may be
  /// null. Where a bound cannot be reached at the permitted rate, the bound holds and the rate
  /// gives way.
  void set(const double* lower, const double* upper, const double* previous) noexcept;

  /// The control nearest to `wanted` that follows `before` at stage k, and from which the rest of
  /// the plan can keep all limits.
  double clip(Index k, Index u, double wanted, double before) const noexcept {
    const double rate = rates(k, u);
    return std::clamp(std::clamp(wanted, before - rate, before + rate), least_(k, u), most_(k, u));
  }

  /// The share of feedback that the limits let through, on average, where the planned control is
  /// `planned` and the feedback would have the standard deviation `spread`.
  double feedback_share(Index k, Index u, double planned, double spread) const noexcept;

  /// Each is (H, U).
  RowMatrix lower, upper, rates;
  /// (U,): the widest distance between each control's bounds.
  Vector ranges;
  /// Whether a rate had to give way.
  bool conflict = false;

 private:
  Vector rate_limits_;
  RowMatrix least_, most_;
};

/// Refuses bounds (H, U) that are NaN, are in the wrong order, or leave no finite control.
Status check_bounds(const double* lower, const double* upper, Index H, Index U) noexcept;

}  // namespace gaussprop::control
