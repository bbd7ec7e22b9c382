#pragma once

#include "linalg/block.hpp"

namespace gaussprop::simd {

/// Eigen's dense algebra, on one thread. linalg/dense.hpp says what each does.
struct Dense {
  void (*add_product)(double alpha, ConstBlock a, Op, ConstBlock b, Op, Block c);
  void (*add_square)(double alpha, ConstBlock a, Op, Block c);
  void (*solve)(ConstBlock l, Op, Block b);
  void (*solve_right)(ConstBlock l, Op, Block b);
  bool (*cholesky)(Block a);
};

/// The solve that Cholesky factors, inverses and sparse models spend their time in.
struct Substitution {
  /// The most columns, at which a strip of rows still fits in the first cache.
  static constexpr Index kLargest = 160;
  /// b = b l'^-1, for the lower triangle l.
  void (*solve_right_transposed)(ConstBlock l, Block b);
};

}  // namespace gaussprop::simd
