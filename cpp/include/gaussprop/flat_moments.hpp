#pragma once

#include "gaussprop/piece.hpp"

namespace gaussprop {

/// The moments as one vector function, for solvers. Its input is the mean and then the covariance.
/// Its output is the mean, the covariance and cov(x, f). Matrices are row-major.
///
/// A solver moves one entry of a matrix at a time, so this is a function of the covariance's
/// symmetric part. Threads may share it. Bad input throws std::invalid_argument.
class FlatMoments {
 public:
  FlatMoments(const Piece& piece, MomentOptions options);

  Index inputs() const noexcept { return D_ + D_ * D_; }
  Index outputs() const noexcept { return E_ + E_ * E_ + D_ * E_; }

  void evaluate(const double* x, double* y) const;

  /// Fills (inputs, outputs): the Jacobian, in column-major order.
  void jacobian(const double* x, double* out) const;

  /// The derivative of `jacobian` along `direction`, by a difference of two exact Jacobians. It
  /// has about five digits, follows a change of units, and holds at a singular covariance too.
  void jacobian_change(const double* x, const double* direction, double* out) const;

 private:
  Piece piece_;
  Index D_, E_;
  MomentOptions options_;
};

}  // namespace gaussprop
