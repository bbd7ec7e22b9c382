#pragma once

#include "simd/dispatch.hpp"

namespace gaussprop::simd {

/// A panel array holds `dims` numbers for each point, as [point / 8][dims][point % 8]. With one
/// number per point it is a plain array. This is where number `dim` of `point` lies.
[[gnu::always_inline]] constexpr Index locate(Index point, Index dims, Index dim = 0) {
  return (point & -kPanel) * dims + dim * kPanel + (point & (kPanel - 1));
}

/// Points whose expected kernel q is below exp(-kNegligible) are dropped. That bounds every
/// exponent in the pair loop by kNegligible, so that no product is zero times infinity.
constexpr double kNegligible = 300;

/// One output's points as a Gaussian input sees them. Dropped points are all zero, but for the 1.
struct Sighting {
  double* nu;  ///< Panel array of 1 + D: a one, then nu = (x - m) / lengthscales.
  double* z;   ///< Panel array of `rank`: Z nu.
  double* q;   ///< The expected kernel.
  double* log_q;
  double* kappa;  ///< nu' G Z nu.
  double* beta_q;
};

/// One side of a pair of outputs in the product form.
struct ProductSide {
  double* a;      ///< Panel array of `rank`.
  double* reach;  ///< For each panel, the largest |a|.
  double* w;      ///< q exp(u).
  double* beta_w;
};

/// What tilting one side gives, over all its points.
struct Tilted {
  double gain;      ///< The sum of beta (w - q).
  double heaviest;  ///< The largest |w a|^2.
};

/// Work that is linear in the number of points. `count` is padded. Small matrices are
/// column-major.
struct Points {
  /// `x` is count x D, `g` is D x rank and `z` is rank x D.
  void (*sight)(Index count, Index dims, Index rank, const double* x, const double* beta,
                const double* mean, const double* inverse_lengthscales, const double* g,
                const double* z, double log_det, const Sighting& out);

  /// a = b nu and u = (|a|^2 - kappa) / 2 + shift, for `b` of rank x D.
  Tilted (*tilt)(Index count, Index dims, Index rank, const Sighting& in, const double* beta,
                 const double* b, double shift, const ProductSide& out);

  /// out = matrix in, for each point of the panel arrays.
  void (*transform)(Index count, const double* matrix, Index rows, Index cols, const double* in,
                    double* out);

  /// Row a of `out` = weight_a x_a, then zeros to padded(dims).
  void (*weighted_rows)(Index count, const double* x, Index dims, const double* weight,
                        double* out);

  /// out (x_dims by y_dims) = the sum over points of x y'.
  void (*sum_outer)(Index count, const double* x, Index x_dims, const double* y, Index y_dims,
                    double* out);

  /// out (dims by dims) = the sum over points of weight x x'.
  void (*sum_squares)(Index count, const double* x, Index dims, const double* weight, double* out);
};

}  // namespace gaussprop::simd
