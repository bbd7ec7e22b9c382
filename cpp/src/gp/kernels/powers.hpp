#pragma once

#include <cstdint>

#include "simd/dispatch.hpp"

namespace gaussprop::simd {

constexpr int kMaxPower = 24;

/// The sums over points of weight z^alpha, for every monomial up to `degree`, which is at least 2.
struct PowerSums {
  Index count, variables;
  int degree;
  const double* z;  ///< Panel array of `variables`.
  const double* weight;
  /// counts[k counts_stride + v] monomials have degree k in v variables, for v <= variables + 1.
  const Index* counts;
  Index counts_stride;
  /// Room for (variables + 1 + heads + tails) kPowerBlock doubles and for `splits` indices. These
  /// are how many monomials there are up to degree / 2, (degree - 1) / 2 and (degree + 1) / 2.
  double* work;
  Index* places;
  /// The sums are added to this. Degrees go from the highest down, each in the order of
  /// gp::Monomials.
  double* out;
};

/// How many points are tabulated at a time.
constexpr Index kPowerBlock = 104;

/// How many series are smoothed at a time, one in each lane of a vector.
constexpr Index kSmoothed = 4;

/// Turns the sums of PowerSums, taken as a function's derivatives at zero, into those of its
/// product with exp(-t' P t / 2).
struct Smoothing {
  Index variables;
  int degree;
  /// The tables of gp::Monomials, and the distance between the rows of the first two.
  const Index* counts;
  const std::int32_t* times_quadratics;
  Index counts_stride, quadratics_stride;
  const Index* starts;
  const double *factorials, *inverse_factorials;
  /// Each P, column-major, and its sums. The results replace those, numbered as by gp::Monomials.
  /// A series may be given twice.
  const double* curvatures[kSmoothed];
  double* series[kSmoothed];
  /// kSmoothed (starts[degree + 1] + variables^2) doubles, from the start of a cache line.
  double* work;
};

/// The coefficients c of one function's series.
struct Coefficients {
  const double* values;
  /// For each monomial alpha, a row of padded(variables): c[alpha + e_d], then zeros.
  const double* slopes;
};

/// The expected derivatives of the product of two series, sums over alpha under `weights`.
struct ProductDerivatives {
  Index variables;
  /// How many monomials enter the Hessian, and how many the gradient.
  Index low, high;
  /// For each variable, a row of the numbers of the monomials' products with it.
  const std::int32_t* times;
  Index times_stride;
  const double* weights;
  Coefficients a, b;
  /// padded(variables); and `variables` rows of that, to be averaged with their transpose.
  double *gradient, *hessian;
};

struct Powers {
  void (*differentiate_product)(const ProductDerivatives& job);
  void (*add_sums)(const PowerSums& sums);
  void (*smooth)(const Smoothing& job);
};

}  // namespace gaussprop::simd
