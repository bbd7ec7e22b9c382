#pragma once

#include <cstdint>

#include "linalg/block.hpp"

namespace gaussprop::simd {

/// Eight functions that are sums of the same cosines. Function p at x is the sum over m of
/// weights[8 m + p] cos(2 pi (phases[m] + frequencies[m, :] (x - origin))).
struct Cosines {
  Index count, dims;
  const double *frequencies, *phases, *weights, *origin;
};

/// Random Fourier features. The columns of `points` must have room for padded(points.rows).
struct Features {
  /// The words of state behind `normals`.
  static constexpr Index kStateWords = 4 * kPanel;

  /// Writes standard normal numbers, and moves the state on. `count` is a multiple of 16.
  void (*normals)(std::uint64_t* state, Index count, double* out);

  /// out[8 i + p] = function p at point i. `scratch` holds 8 dims doubles.
  void (*at_all)(Cosines functions, ConstBlock points, double* scratch, double* out);

  /// out[p] = function p at point p, for eight points. `scratch` is as above.
  void (*at_own)(Cosines functions, ConstBlock points, double* scratch, double* out);
};

}  // namespace gaussprop::simd
