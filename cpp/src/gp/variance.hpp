#pragma once

#include <algorithm>

#include "gp/model.hpp"

// Products with an output's W, by way of its triangular factors: see (G1).
namespace gaussprop::gp {

/// Right-hand sides k, as simd::Triangles takes them. `corrected` is as much room again, for the
/// solve with M that only a sparse model has.
struct Columns {
  double *values, *corrected;
  Index used, stride;
};

/// Calls use(sign, z) once or twice, so that k' W k is the sum of sign z' z.
template <class Use>
void whiten(const Output& output, Index count, const Columns& k, Use use) noexcept {
  const auto& kernels = simd::kernels<simd::Triangles>();
  kernels.solve(output.factor.data(), count, k.values, k.used, k.stride);
  use(1.0, k.values);
  if (!output.correction.data()) return;
  std::copy_n(k.values, count * k.stride, k.corrected);
  kernels.solve(output.correction.data(), count, k.corrected, k.used, k.stride);
  use(-1.0, k.corrected);
}

/// k' W k for a single right-hand side, by whiten.
inline double whitened_square(const Output& output, Index count, const Columns& k) noexcept {
  double total = 0;
  whiten(output, count, k, [&](double sign, const double* z) {
    total += sign * Eigen::Map<const Vector>(z, count).squaredNorm();
  });
  return total;
}

/// After whiten, leaves W k in `values`.
inline void unwhiten(const Output& output, Index count, const Columns& k) noexcept {
  const auto& kernels = simd::kernels<simd::Triangles>();
  if (output.correction.data()) {
    kernels.solve_transposed(output.correction.data(), count, k.corrected, k.used, k.stride);
    for (Index at = 0; at < count * k.stride; ++at) k.values[at] -= k.corrected[at];
  }
  kernels.solve_transposed(output.factor.data(), count, k.values, k.used, k.stride);
}

}  // namespace gaussprop::gp
