#pragma once

#include "gaussprop/planner.hpp"
#include "pieces/packed.hpp"

namespace gaussprop::loops {

/// Checked chance constraints. For a Gaussian state, a' x <= b holds with probability p where
/// a' mean + z sqrt(a' cov a) <= b, with z the normal quantile of p.
class ChancePenalty {
 public:
  ChancePenalty(const ChanceConstraints& constraints, Index states);

  /// A cost whose "mean" is the penalty. Its inputs start with the state.
  Piece penalty(Index inputs) const;

  /// The largest excess of any constraint after the start, or zero.
  double violation(const Trajectory& trajectory) const noexcept;

 private:
  class PenaltyEvaluator;
  struct Excess {
    double amount, std;
  };
  Excess excess(Index row, const double* mean, const double* cov, Index stride) const noexcept;

  RowMatrix matrix_;
  Vector bounds_, quantiles_, weights_;
};

}  // namespace gaussprop::loops
