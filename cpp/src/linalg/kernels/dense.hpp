#pragma once

#include "simd/dispatch.hpp"

namespace gaussprop::simd {

/// A column-major matrix that the caller owns, with `stride` doubles from column to column.
struct Block {
  double* data;
  Index rows, cols, stride;
};

struct ConstBlock {
  const double* data;
  Index rows, cols, stride;
};

enum class Side { plain, transposed };

/// Dense algebra on one thread, which allocates nothing. Use them through linalg/dense.hpp.
struct Dense {
  /// c += alpha op(a) op(b).
  void (*add_product)(double alpha, ConstBlock a, Side, ConstBlock b, Side, Block c);
  /// The lower triangle of c += alpha op(a) op(a)'.
  void (*add_square)(double alpha, ConstBlock a, Side, Block c);
  /// b = op(l)^-1 b, for the lower triangle l.
  void (*solve)(ConstBlock l, Side, Block b);
  /// b = b op(l)^-1, for the lower triangle l.
  void (*solve_right)(ConstBlock l, Side, Block b);
};

}  // namespace gaussprop::simd
