#include "control/starts.hpp"

#include <cmath>

namespace gaussprop::control {

namespace {

/// A control leans on a bound if, for this share of the horizon, it is within the second share of
/// its largest value from it. The last few controls have little effect, and may do anything.
constexpr double kNearlyAll = 0.75, kNearBound = 1e-2;

}  // namespace

Starts::Starts(Shooting& problem)
    : problem_(problem),
      target_places_(problem.running_cost().places_of_inputs(E + U)),
      no_gaps_(RowMatrix::Zero(H, E)) {}

void Starts::clip_controls(Index k, RowMatrix& points) const noexcept {
  for (Index u = 0; u < U; ++u) {
    points(k + 1, E + u) = problem_.limits.clip(k, u, points(k + 1, E + u), points(k, E + u));
  }
}

Status Starts::simulate(RowMatrix& points) {
  problem_.forget_covariances();
  return problem_.follow(points, no_gaps_, [&](Index k) { clip_controls(k, points); });
}

Status Starts::evaluate(RowMatrix& points) {
  for (Index k = 0; k < H; ++k) clip_controls(k, points);
  return problem_.evaluate(points);
}

Status Starts::moved_on(const RowMatrix& last, const RowMatrix& covs, RowMatrix& points) {
  points.middleRows(1, H - 1) = last.bottomRows(H - 1);
  // The last controls are held, and the last state goes on as it was moving.
  points.row(H) = last.row(H);
  points.row(H).head(E) += last.row(H).head(E) - last.row(H - 1).head(E);
  for (Index e = 0; e < E; ++e) {
    // A measured angle may have wrapped since.
    const double period = problem_.periods[e], jump = points(0, e) - last(1, e);
    if (period != 0) points.col(e).tail(H).array() += period * std::round(jump / period);
  }
  problem_.move_on(covs);
  return evaluate(points);
}

Status Starts::simulated(const RowMatrix& controls, RowMatrix& points) {
  points.bottomRightCorner(H, U) = controls;
  return simulate(points);
}

Status Starts::reversed(const RowMatrix& other, RowMatrix& points) {
  const ControlLimits& limits = problem_.limits;
  points.bottomRightCorner(H, U) = limits.lower + limits.upper - other.bottomRightCorner(H, U);
  return simulate(points);
}

Status Starts::still(RowMatrix& points) {
  for (Index k = 1; k <= H; ++k) points.row(k) = points.row(0);
  problem_.forget_covariances();
  return evaluate(points);
}

Status Starts::aimed(const double* reference, RowMatrix& points) {
  const Vector& target = problem_.running_cost().target();
  for (Index k = 0; k < H; ++k) {
    for (Index i = 0; i < E + U; ++i) {
      const Index place = target_places_[i];
      const double share = i < E ? (k + 1.0) / H : 1, first = points(0, i);
      points(k + 1, i) = place < 0   ? first
                         : reference ? reference[k * target.size() + place]
                                     : first + share * (target[place] - first);
    }
  }
  problem_.forget_covariances();
  return evaluate(points);
}

bool Starts::can_aim() const noexcept {
  return *std::max_element(target_places_.begin(), target_places_.end()) >= 0;
}

bool Starts::is_saturated(const RowMatrix& points) const noexcept {
  const ControlLimits& limits = problem_.limits;
  for (Index u = 0; u < U; ++u) {
    const auto controls = points.col(E + u).tail(H).array();
    const double near = kNearBound * controls.abs().maxCoeff();
    const Index high = (limits.upper.col(u).array() - controls <= near).count();
    const Index low = (controls - limits.lower.col(u).array() <= near).count();
    if (std::max(high, low) < kNearlyAll * H) return false;
  }
  return true;
}

}  // namespace gaussprop::control
