#pragma once

#include <vector>

#include "gaussprop/gp_moments.hpp"

// The moments as systems of automatic differentiation need them. Those move one entry of a matrix
// at a time, so the moments are taken as a function of the covariance's symmetric part. Its exact
// derivatives are then the symmetric ones that the rest of the library gives.
namespace gaussprop {

/// The symmetric parts of covariances (..., D, D). Another shape is copied as it is.
///
/// `single` says that they were held in single precision. The result then keeps to it, and so keeps
/// the wider allowance for rounding that such a covariance is given.
Array symmetric_part(const ArrayView& cov, bool single = false);

/// The moments as one vector function, for solvers. Its input is the mean and then the covariance.
/// Its output is the mean, the covariance and cov(x, f). Matrices are row-major.
///
/// It has one owner. Bad input throws std::invalid_argument.
class FlatMoments {
 public:
  FlatMoments(const GaussianProcess& model, bool noise);

  Index inputs() const noexcept { return D_ + D_ * D_; }
  Index outputs() const noexcept { return E_ + E_ * E_ + D_ * E_; }

  void evaluate(const double* x, double* y);

  /// Fills (inputs, outputs): the Jacobian, in column-major order.
  void jacobian(const double* x, double* out);

  /// The derivative of `jacobian` along `direction`, by a difference of two exact Jacobians. It
  /// has about five digits, follows a change of units, and holds at a singular covariance too.
  void jacobian_change(const double* x, const double* direction, double* out);

 private:
  MomentsView unpack(double* y) const noexcept { return {y, y + E_, y + E_ + E_ * E_}; }

  Index D_, E_;
  MomentOptions options_;
  GpWorkspace workspace_;
  std::vector<double> shortest_, moments_, by_mean_, by_cov_;
};

}  // namespace gaussprop
