#pragma once

#include "base/arena.hpp"
#include "gaussprop/status.hpp"
#include "linalg/small.hpp"

namespace gaussprop {

/// A checked Gaussian, with a factor F F' of its covariance that has as few columns as it needs.
class GaussianInput {
 public:
  GaussianInput() = default;
  GaussianInput(Index dims, Arena& arena);

  /// Refuses what is not finite, symmetric and positive semi-definite, beyond rounding. The factor
  /// is most accurate where variances are largest against `unit` squared. Errors below about
  /// 1e-14 `magnitude` squared always count as rounding. `mean` must outlive its use here.
  Status set(const double* mean, const double* cov, const double* unit,
             const double* magnitude) noexcept;

  const double* mean() const noexcept { return mean_; }
  Index rank() const noexcept { return rank_; }
  small::ConstMat factor() const noexcept { return {factor_, dims_, rank_}; }

  /// The order of the factor's rows in which it is lower triangular.
  const Index* pivots() const noexcept { return pivots_; }

 private:
  Index dims_ = 0, rank_ = 0;
  const double* mean_ = nullptr;
  double *factor_ = nullptr, *residual_ = nullptr, *slack_ = nullptr, *work_ = nullptr;
  Index* pivots_ = nullptr;
};

}  // namespace gaussprop
