#include "gp/series_tails.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace gaussprop::gp {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

/// What an output's tail may reach at worst, with signal_std = 1, given the variance `trace` that
/// the input causes a priori. The bound is the squared norm times the tail of a typical function,
/// and that tail is held to the typical rounding of the pair loop's sum of products of beta.
double allowed_tail(const Output& output, double trace, bool derivatives) {
  const double rounding = kEpsilon * output.beta_squared;
  const double share = std::clamp(rounding * std::max(output.squared_norm, 1.0), 1e-13, 1e-9);
  // A derivative by the covariance is of order one, in units of the length scales.
  return derivatives ? std::min(10 * share, 1e-9) : 16 * kEpsilon + share * trace;
}

}  // namespace

SeriesTails::SeriesTails(const Model& model, Arena& arena)
    : model_(&model), recurrences_(model.E), cov_(arena.take(model.D * model.D)) {}

void SeriesTails::start(const GaussianInput& input, bool derivatives) noexcept {
  const Index D = model_->D;
  small::Mat s(cov_, D, D);
  small::multiply(input.factor(), input.factor().transpose(), s);
  for (Index e = 0; e < model_->E; ++e) {
    const Output& output = model_->outputs[e];
    const Vector& scale = output.inverse_lengthscales;
    double trace = 0, square = 0;
    for (Index d = 0; d < D; ++d) {
      trace += s(d, d) * scale[d] * scale[d];
      square += (s.col(d).cwiseProduct(scale) * scale[d]).squaredNorm();
    }
    const double norm = 2 * std::sqrt(square), ratio = norm / (1 + norm);
    recurrences_[e] = {
        trace, ratio, std::max(trace * ratio - 2 * square, 0.0),
        std::max(output.squared_norm, 1.0) / allowed_tail(output, trace, derivatives), 0};
  }
}

int SeriesTails::lowest_degree(const GaussianInput& input, bool derivatives, int most) noexcept {
  start(input, derivatives);
  // Derivatives by the covariance reach two degrees beyond the terms that they sum.
  const int beyond = derivatives ? 2 : 0;
  for (int k = 0; k + beyond <= most; ++k) {
    // Two derivatives multiply the terms of degree k by at most 2 (2k + 3), in all.
    const double factor = derivatives ? 2 * (2 * k + 5) : 1;
    const double growth = derivatives ? (2.0 * k + 7) / (2.0 * k + 5) : 1;
    const double step = 1.0 / (k + 1), next_step = 1.0 / (k + 2);
    double worst = 0, second = 0;
    for (Recurrence& e : recurrences_) {
      e.last = std::exchange(e.term, ((e.trace + e.ratio * k) * e.term - e.slack * e.last) * step);
      const double ratio = growth * std::max(e.ratio, (e.trace + e.ratio * (k + 1)) * next_step);
      const double tail = factor * e.term;
      const double excess = ratio < 1 && std::isfinite(tail) ? tail / (1 - ratio) : 1e100;
      second = std::max(second, std::min(worst, excess));
      worst = std::max(worst, excess);
    }
    // By Cauchy and Schwarz, a pair's tail is at most the geometric mean of its outputs'.
    if (k + beyond >= 2 && worst < 1e100 && worst * second <= 1) return k + beyond;
  }
  return 0;
}

}  // namespace gaussprop::gp
