#pragma once

#include "linalg/block.hpp"

namespace gaussprop::simd {

/// The squared-exponential kernel with unit signal, between points held as the rows of blocks.
struct Rbf {
  /// out(i, j) = k(a_i, b_j). The columns of `a` and `out` must have room for padded(a.rows).
  void (*matrix)(ConstBlock a, ConstBlock b, const double* inverse_lengthscales, Block out);

  /// out(i, d) = the sum over j of weights(i, j) (b(j, d) - a(i, d)). The columns of `a`,
  /// `weights` and `out` must have room for padded(a.rows).
  void (*sum_differences)(ConstBlock a, ConstBlock b, ConstBlock weights, Block out);

  /// For t(i, j) = weights(i, j) k(a_i, b_j), adds the sum over i of t(i, j) (a(i, d) - b(j, d)) to
  /// differences(j, d), and the sum over i and j of t(i, j) (a(i, d) - b(j, d))^2 to squares[d].
  /// Leaves t in `weights`. The columns of `a` and `weights` must have room for padded(a.rows).
  void (*add_difference_moments)(ConstBlock a, ConstBlock b, const double* inverse_lengthscales,
                                 Block weights, Block differences, double* squares);

  /// Returns the sum over i of weights[i] k(a_i, x), and sets its gradient by x. `a` has whole
  /// panels of rows, and `terms` has room for as many.
  double (*tangent)(ConstBlock a, const double* x, const double* inverse_lengthscales,
                    const double* weights, double* terms, double* gradient);
};

}  // namespace gaussprop::simd
