// The degree that the series needs, and whether it is then faster than the pair loop.
#include <utility>

#include "gp/series.hpp"

namespace gaussprop::gp {
namespace {

/// The limits of tau in (G19). Other rounding errors hide a tail below the first, and the second
/// holds a badly conditioned model to nine digits.
constexpr double kLeastTau = 1e-13, kMostTau = 1e-9;
/// A variance is taken from one, so it has an error of a few eps however narrow the input is.
constexpr double kTailFloor = 16 * kEpsilon;
/// Derivatives are of order one in units of the length scales, and are given one digit less.
constexpr double kDerivativeTaus = 10;
/// Tables for more monomials than this would not stay in the CPU's cache.
constexpr double kMostMonomials = 5e4;

// The costs below are in multiply-adds. Their coefficients are estimates from timings, which only
// choose between two methods that agree to rounding.

/// A vector does about this many for the price of one scalar step.
constexpr double kScalarCost = 8;
/// The least that a monomial costs one output, beside one multiply-add for each point.
constexpr double kLeastMonomialCost = 40;

double mean_count(const Model& model) noexcept {
  double total = 0;
  for (const Output& output : model.outputs) total += model.count_of(output);
  return total / model.E;
}

/// Of the pair loop, for all pairs of different outputs.
double loop_cost(double n, double D, double E) {
  const double per_term = D + 10, per_point = 4 * D * D + 200, per_pair = 50 * D * D * D + 5000;
  return 0.5 * E * (E - 1) * (n * (n * per_term + per_point) + per_pair);
}

}  // namespace

Monomials series_monomials(const Model& model) {
  const Index n = model.room(), D = model.D, E = model.E;
  const double break_even = loop_cost(n, D, E) / (E * (n + kLeastMonomialCost));
  return E == 1 ? Monomials()
                : Monomials(D, static_cast<Index>(std::min(break_even, kMostMonomials)));
}

bool Series::beats_loop(int degree) const noexcept {
  const double v = terms_.variables, E = model_.E;
  const double all = terms_.total(degree, terms_.variables),
               inner = terms_.total(degree - 2, terms_.variables);
  const double per_monomial = 2.2 * mean_count(model_) + (derivatives_ ? 260 : 150);
  const double per_output = 8000 + all * per_monomial;
  const double per_gaussian = inner * kScalarCost * v * (v + 1);
  const double per_pair = all * kScalarCost + (derivatives_ ? inner * 6 * v * (v + 8) : 0);
  const double cost = E * per_output + std::ceil(E / simd::kSeriesLanes) * per_gaussian +
                      0.5 * E * (E - 1) * per_pair;
  return cost <= loop_cost(mean_count(model_), model_.D, E) * (derivatives_ ? 2 : 1);
}

/// Zero if no degree in the tables is enough.
int Series::lowest_degree(const GaussianInput& input) noexcept {
  const Index D = model_.D;
  Mat s(work_, D, D);
  small::multiply(input.factor(), input.factor().transpose(), s);
  for (Index e = 0; e < model_.E; ++e) {
    const Output& output = model_.outputs[e];
    const Vector& h = output.inverse_lengthscales;
    double trace = 0, H_squared = 0;
    for (Index d = 0; d < D; ++d) {
      trace += s(d, d) * h[d] * h[d];
      H_squared += (s.col(d).cwiseProduct(h) * h[d]).squaredNorm();
    }
    const double twice_H = 2 * std::sqrt(H_squared), rho = twice_H / (1 + twice_H);
    const double N = std::max(output.squared_norm, 1.0);
    const double tau = std::clamp(kEpsilon * output.beta_squared * N, kLeastTau, kMostTau);
    const double allowed =
        derivatives_ ? std::min(kDerivativeTaus * tau, kMostTau) : kTailFloor + tau * trace;
    bounds_[e] = {trace, rho, std::max(trace * rho - 2 * H_squared, 0.0), N / allowed, 0};
  }

  // Derivatives by s read coefficients two degrees beyond the terms that they sum.
  const int beyond = derivatives_ ? 2 : 0;
  for (int k = 0; k + beyond <= terms_.max_degree; ++k) {
    // What two derivatives do to the first term left out, of degree k + 1, and to each next one.
    const double factor = derivatives_ ? 2 * (2 * k + 5) : 1;
    const double growth = derivatives_ ? (2.0 * k + 7) / (2.0 * k + 5) : 1;
    const double step = 1.0 / (k + 1), next_step = 1.0 / (k + 2);
    double worst = 0, second = 0;
    for (auto& [trace, rho, damping, term, previous] : bounds_) {
      previous = std::exchange(term, ((trace + rho * k) * term - damping * previous) * step);
      const double ratio = growth * std::max(rho, (trace + rho * (k + 1)) * next_step);
      const double tail =
          ratio < 1 && std::isfinite(term) ? factor * term / (1 - ratio) : kInfinity;
      second = std::max(second, std::min(worst, tail));
      worst = std::max(worst, tail);
    }
    // A pair's tail is at most the geometric mean of its outputs'.
    if (k + beyond >= 2 && worst * second <= 1) return k + beyond;
  }
  return 0;
}

}  // namespace gaussprop::gp
