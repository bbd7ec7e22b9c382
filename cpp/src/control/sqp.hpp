#pragma once

#include "control/shooting.hpp"

namespace gaussprop::control {

/// Improves a plan by sequential quadratic programming, with Gauss-Newton steps. Only the
/// constructor allocates. docs/control-mathematics.md has the method.
class Sqp {
 public:
  explicit Sqp(Shooting& problem);

  /// Starts at `points`, where the problem has been posed and evaluated, and leaves the problem
  /// evaluated at the result. `warm` says that they are the last plan, moved on by one step.
  Status solve(RowMatrix& points, Index budget, bool warm);

  /// After solve: the plan that a later search should go on from. If the budget ran out while it
  /// had gaps, it still has them, since closing them early can throw an unstable plant far off.
  const RowMatrix& unfinished(const RowMatrix& points) const noexcept {
    return closed_gaps_ ? trial_ : points;
  }

  /// What the soft constraints add to the cost, where the constraints have these values.
  double soft_cost(const Column& values) const noexcept;

  PlanStatus status = PlanStatus::iteration_limit;
  Index iterations = 0;
  /// Whether the plan has stayed near the last one.
  bool following = false;
  /// Whether it started so far from the result that this has set the tolerance.
  bool started_far = false;

 private:
  double merit(double cost, const Column& values) const noexcept;
  double search_line(RowMatrix& points, double negligible);
  Status try_step(const RowMatrix& points, double share);
  double scale(const RowMatrix& points) const noexcept;
  bool needs_no_step(const RowMatrix& points) const noexcept;
  bool solve_program(const Accuracy& accuracy, bool lenient, double damping);
  Status finish(RowMatrix& points, bool has_gaps, bool lenient);
  bool exceeds(const Column& found, const Column& allowed, double share_of_margin) const noexcept;

  Shooting& problem_;
  QuadraticProgram& program_;
  /// (C,): what the merit function charges for each unit by which a hard constraint is exceeded.
  Column prices_;
  Column none_;
  RowMatrix trial_, gaps_, kept_gaps_;
  Vector distance_;
  double least_scale_ = 0;
  bool closed_gaps_ = false;
};

}  // namespace gaussprop::control
