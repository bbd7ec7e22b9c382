#pragma once

#include "simd/dense.hpp"

namespace gaussprop::simd {

/// The squared-exponential kernel with unit signal, between points held as the rows of blocks.
struct Rbf {
  /// out(i, j) = k(a_i, b_j). The columns of `a` and `out` must have room for padded(a.rows).
  void (*matrix)(ConstBlock a, ConstBlock b, const double* inverse_lengthscales, Block out);

  /// out(i, d) = the sum over j of weights(i, j) (b(j, d) - a(i, d)). The columns of `a`,
  /// `weights` and `out` must have room for padded(a.rows).
  void (*sum_gaps)(ConstBlock a, ConstBlock b, ConstBlock weights, Block out);
};

}  // namespace gaussprop::simd
