#pragma once

#include "base/arena.hpp"
#include "gaussprop/status.hpp"
#include "gaussprop/tolerance.hpp"
#include "linalg/small.hpp"

namespace gaussprop {

/// A checked Gaussian, with a factor F F' of its covariance that has as few columns as it needs.
class GaussianInput {
 public:
  GaussianInput() = default;
  GaussianInput(Index dims, Arena& arena);

  /// The library's one rule for a covariance: it is finite, and symmetric and positive
  /// semi-definite to within rounding and `tolerance`. `magnitude` holds a typical size of each
  /// input, against which a variance can be called rounding noise. The factor is most accurate
  /// where variances are largest against `unit` squared. `mean` must outlive its use here.
  Status set(const double* mean, const double* cov, const double* unit, const double* magnitude,
             CovarianceTolerance tolerance = {}) noexcept;

  /// The two halves of that rule, for a matrix called `name`. The first leaves its symmetric part
  /// in `residual`, and takes O(D^2) time. The second takes O(D^3).
  Status check_symmetry(const char* name, const double* cov, const double* magnitude,
                        CovarianceTolerance tolerance) noexcept;
  Status factorise(const double* unit) noexcept;

  const double* mean() const noexcept { return mean_; }
  Index rank() const noexcept { return rank_; }
  small::ConstMat factor() const noexcept { return {factor_, dims_, rank_}; }

  /// The covariance's symmetric part, less F F'.
  small::ConstMat residual() const noexcept { return {residual_, dims_, dims_}; }

  /// The order of the factor's rows in which it is lower triangular.
  const Index* pivots() const noexcept { return pivots_; }

 private:
  double variance(Index i) const noexcept { return cov_[i * dims_ + i]; }
  /// Whether entry (i, j) may be off by this much.
  bool is_rounding(double error, Index i, Index j) noexcept;
  void find_slack() noexcept;

  Index dims_ = 0, rank_ = 0;
  const char* name_ = nullptr;
  const double *mean_ = nullptr, *cov_ = nullptr, *magnitude_ = nullptr;
  CovarianceTolerance tolerance_;
  bool has_slack_ = false;
  double *factor_ = nullptr, *residual_ = nullptr, *slack_ = nullptr, *work_ = nullptr;
  Index* pivots_ = nullptr;
};

}  // namespace gaussprop
