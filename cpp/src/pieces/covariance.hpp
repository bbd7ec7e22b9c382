#pragma once

#include "linalg/gaussian_input.hpp"
#include "pieces/packed.hpp"

namespace gaussprop::pieces {

/// Checks and factors covariances that have no length scales to be measured against. Each entry is
/// taken in units of its own spread. No call allocates.
class Covariance {
 public:
  explicit Covariance(Index dims);

  /// Packs a user's Gaussian into `out`, or refuses it by GaussianInput's rules.
  Status check(const double* mean, const double* cov, double* out) noexcept;

  /// F with F F' = cov, but for what is negative or lost in rounding. It lasts until the next call.
  small::ConstMat factor(const double* cov) noexcept;

  /// Removes the negative eigenvalues that rounding has left in a symmetric result.
  void keep_semidefinite(double* cov) noexcept;

 private:
  void measure(const double* cov) noexcept;
  bool is_clearly_definite(const double* cov) noexcept;

  Index dims_;
  Buffer memory_;
  GaussianInput input_;
  Vector unit_, work_;
  Matrix rest_, factor_;
};

}  // namespace gaussprop::pieces
