#include "control/control_limits.hpp"

#include <cmath>

namespace gaussprop::control {

using namespace pieces;

ControlLimits::ControlLimits(Index horizon, const Vector& rate_limits)
    : ranges(rate_limits.size()), rate_limits_(rate_limits) {
  for (RowMatrix* each : {&lower, &upper, &rates, &least_, &most_}) {
    each->resize(horizon, rate_limits.size());
  }
}

void ControlLimits::set(const double* given_lower, const double* given_upper,
                        const double* previous) noexcept {
  const Index H = lower.rows(), U = lower.cols();
  lower = ConstRows(given_lower, H, U);
  upper = ConstRows(given_upper, H, U);
  conflict = false;
  for (Index u = 0; u < U; ++u) {
    ranges[u] = (upper.col(u) - lower.col(u)).maxCoeff();
    // Forwards, the interval that the control can reach.
    double least = previous ? previous[u] : -INFINITY, most = previous ? previous[u] : INFINITY;
    for (Index k = 0; k < H; ++k) {
      const double needed = std::max(lower(k, u) - most, least - upper(k, u));
      conflict = conflict || needed > rate_limits_[u];
      const double rate = rates(k, u) =
          k == 0 && !previous ? INFINITY : std::max(rate_limits_[u], needed);
      least = std::clamp(least - rate, lower(k, u), upper(k, u));
      most = std::clamp(most + rate, lower(k, u), upper(k, u));
    }
    // Backwards, the interval from which it can reach every later bound.
    least = -INFINITY;
    most = INFINITY;
    for (Index k = H - 1; k >= 0; --k) {
      least = (least_(k, u) = std::clamp(least, lower(k, u), upper(k, u))) - rates(k, u);
      most = (most_(k, u) = std::clamp(most, lower(k, u), upper(k, u))) + rates(k, u);
    }
  }
}

/// By Stein's lemma, the best linear stand-in for clipping has the chance of not clipping as its
/// gain.
double ControlLimits::feedback_share(Index k, Index u, double planned,
                                     double spread) const noexcept {
  // Beyond this many standard deviations, a tail is lost in rounding.
  constexpr double kNoTail = 8.5, kRootHalf = 0.7071067811865476;
  // An optimal regulator stays stable at half its gain. At less, a covariance could grow without
  // bound where later plans, which know the limits, would still hold the plant.
  constexpr double kLeastShare = 0.5;
  const auto tail = [&](double room) {
    room = std::min(room, rate_limits_[u]);
    return room >= kNoTail * spread ? 0 : 0.5 * std::erfc(kRootHalf * room / spread);
  };
  return std::max(1 - tail(upper(k, u) - planned) - tail(planned - lower(k, u)), kLeastShare);
}

Status check_bounds(const double* lower, const double* upper, Index H, Index U) noexcept {
  for (Index i = 0; i < H * U; ++i) {
    if (lower[i] <= upper[i] && lower[i] < INFINITY && upper[i] > -INFINITY) continue;
    return Status::invalid("%s, but control %td has bounds %g and %g at step %td",
                           lower[i] > upper[i] ? "lower must not exceed upper"
                                               : "lower and upper must leave a finite control",
                           i % U, lower[i], upper[i], i / U + 1);
  }
  return {};
}

}  // namespace gaussprop::control
