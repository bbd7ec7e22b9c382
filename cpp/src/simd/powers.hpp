#pragma once

#include "simd/dispatch.hpp"

namespace gaussprop::simd {

constexpr int kMaxPower = 24;

/// The sums over points of weight z^alpha, for every monomial up to `degree`, which is at least 2.
struct PowerSums {
  Index count, variables;
  int degree;
  const double* z;  ///< Panel array of `variables`.
  const double* weight;
  /// Where each degree starts in `out`. Within it the order is that of gp::Monomials.
  const Index* starts;
  double* work;  ///< power_work(variables, degree) doubles.
  double* out;   ///< The sums are added to this.
};

[[gnu::always_inline]] constexpr Index power_work(Index variables, int degree) {
  return 16 * kPanel * (variables * (variables + 3) / 2 + degree);
}

struct Powers {
  void (*add_sums)(const PowerSums& sums);
};

}  // namespace gaussprop::simd
