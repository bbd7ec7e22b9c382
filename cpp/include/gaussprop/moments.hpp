#pragma once

#include "gaussprop/tolerance.hpp"

namespace gaussprop {

/// The moments of f(x) for a Gaussian x with D entries and an f with E, as row-major arrays that
/// the caller owns.
template <class Number>
struct MomentArrays {
  Number* mean;   ///< (E,).
  Number* cov;    ///< (E, E).
  Number* cross;  ///< (D, E), as chosen by Cross.
};

using MomentsView = MomentArrays<double>;

/// The derivative of some scalar by each moment.
using Cotangents = MomentArrays<const double>;

/// How input and output vary together.
enum class Cross {
  covariance,  ///< cov(x, f).
  slope,       ///< cov(x)^-1 cov(x, f), the expected slope of f. It is defined for any cov(x).
};

struct MomentOptions {
  bool noise = true;  ///< Whether the covariance includes the observation noise.
  Cross cross = Cross::covariance;
  /// Whether a Gaussian process may take the shortcuts of docs/gp-mathematics.md.
  /// Turning this off gives the plain loop over all pairs of points, to check or time against.
  bool shortcuts = true;
  CovarianceTolerance tolerance = {};
};

/// The derivatives of one number by the input's mean (D,) and covariance (D, D). The latter is
/// symmetric, and a symmetric change ds changes the number by the sum of its products with ds.
struct GradientView {
  double* mean;
  double* cov;
};

/// A gradient for every entry of each moment: the moment's axes first, then the input's.
struct JacobiansView {
  GradientView mean, cov, cross;
};

}  // namespace gaussprop
