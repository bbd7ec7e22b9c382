#pragma once

#include "linalg/block.hpp"

namespace gaussprop::simd {

/// Dense algebra on one thread, which allocates nothing. Use them through linalg/dense.hpp.
struct Dense {
  /// c += alpha op(a) op(b).
  void (*add_product)(double alpha, ConstBlock a, Op, ConstBlock b, Op, Block c);
  /// The lower triangle of c += alpha op(a) op(a)'.
  void (*add_square)(double alpha, ConstBlock a, Op, Block c);
  /// b = op(l)^-1 b, for the lower triangle l.
  void (*solve)(ConstBlock l, Op, Block b);
  /// b = b op(l)^-1, for the lower triangle l.
  void (*solve_right)(ConstBlock l, Op, Block b);
};

}  // namespace gaussprop::simd
