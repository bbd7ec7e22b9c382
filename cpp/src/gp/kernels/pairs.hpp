#pragma once

#include "simd/dispatch.hpp"

namespace gaussprop::simd {

/// How the exponent x of two points is formed, and which part g(x) of exp(x) the loop sums.
enum class PairForm {
  product,        ///< x = a'b and g = exp(x) - 1 - x.
  whole_product,  ///< x = a'b and g = exp(x) - 1.
  distance,       ///< x = offset_a + offset_b - |a - b|^2 and g = exp(x) - 1.
};

struct PairSide {
  const double* coordinates;  ///< Panel array of `dims`.
  const double* weight;
  const double* reach;   ///< Product form: for each panel, the longest of its coordinates.
  const double* offset;  ///< Distance form.
};

/// The sum of weight_a weight_b matrix_ab g(x_ab) over some rows a and all columns b.
struct PairLoop {
  PairForm form;
  /// The points with their padding and without it. Terms of the padding must be zero.
  Index count, filled;
  Index dims;
  Index first_row, last_row;  ///< Multiples of the panel size, as `count` is.
  PairSide rows, cols;
  /// A panel triangle (gp/kernels/triangles.hpp), whose columns are then the only ones; or null for
  /// ones.
  const double* matrix;
  /// Whether a bound on x may pick a short polynomial.
  bool shortcuts;
  /// With `matrix` and all rows, a Cholesky factor L to read along with it, or null. The loop then
  /// replaces `solved` by L^-1 times it, in the time that either would wait for memory.
  const double* factor;
  double* solved;
};

/// The margins of the terms t_ab = weight_a weight_b matrix_ab (exp(x_ab) - 1), from which all
/// derivatives follow. For a whole product, the sums with features have exp(x_ab) in that bracket.
struct PairMargins {
  const double* features;  ///< Panel array of `dims`, for the columns. The first is one.
  Index dims;
  /// Takes the place of weight_a in `rows`.
  const double* row_weight;
  double* rows;  ///< Panel array of `dims`, for the sum over b of t_ab features_b. It is added.
  double* cols;  ///< The sum over a of t_ab is added to this.
  double* work;  ///< 8 count doubles, from the start of a cache line.
};

struct Pairs {
  double (*sum)(const PairLoop& loop);
  double (*sum_with_margins)(const PairLoop& loop, const PairMargins& margins);
};

}  // namespace gaussprop::simd
