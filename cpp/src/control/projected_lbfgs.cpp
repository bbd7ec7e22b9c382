#include "control/projected_lbfgs.hpp"

#include <algorithm>
#include <cmath>

namespace gaussprop::loops {
namespace {

/// The first step that has no curvature to go by, and the shortest that is worth a trial.
constexpr double kFirstStep = 0.1, kLeastStep = 1e-7;

/// The share of the linear decrease that a trial must reach.
constexpr double kArmijo = 1e-4;

/// Backtracking keeps between these shares of a step, so that it neither stalls nor crawls.
constexpr double kLeastContraction = 0.1, kMostContraction = 0.5;

/// A gradient step may be this many times as long as the last step that succeeded.
constexpr double kStepGrowth = 4;

/// A pair whose changes of point and gradient have a smaller cosine would make the inverse Hessian
/// all but singular, and is skipped.
constexpr double kLeastCurvatureCosine = 1e-8;

/// The step size after a restart. The search had stalled, so only a short step can succeed.
constexpr double kRestartStepSize = 1e-3;

}  // namespace

void ProjectedLbfgs::start(double value, const Vector& gradient) noexcept {
  best_ = trial;
  value_ = value;
  gradient_ = gradient;
  pairs_ = 0;
  gradient_step_ = kFirstStep;
  choose_direction();
  propose();
}

bool ProjectedLbfgs::update(double value, const Vector& gradient) noexcept {
  const double expected = gradient_.dot(trial - best_);
  const bool better = value < value_ && value - value_ <= kArmijo * expected;
  if (better) {
    delta_x_history_.col(pairs_ % kMemory) = trial - best_;
    delta_gradient_history_.col(pairs_ % kMemory) = gradient - gradient_;
    ++pairs_;
    gradient_step_ = std::max(kFirstStep, kStepGrowth * (trial - best_).lpNorm<Eigen::Infinity>());
    best_ = trial;
    value_ = value;
    gradient_ = gradient;
    choose_direction();
  } else {
    // The minimum of the parabola through what is known.
    const double share = -0.5 * expected / (value - value_ - expected);
    step_size_ *= share > kLeastContraction ? std::min(share, kMostContraction) : kLeastContraction;
  }
  propose();
  return better;
}

/// The two-loop recursion, on the entries that no bound holds.
void ProjectedLbfgs::choose_direction() noexcept {
  for (Index i = 0; i < best_.size(); ++i) {
    const double room = gradient_[i] > 0 ? best_[i] - lower[i] : upper[i] - best_[i];
    free_[i] = room > kLeastStep ? 1 : 0;
  }
  direction_ = -gradient_.cwiseProduct(free_);
  const double steepest = direction_.lpNorm<Eigen::Infinity>();
  const Index oldest = std::max<Index>(pairs_ - kMemory, 0);
  double scale = 0;
  for (Index pair = pairs_ - 1; pair >= oldest; --pair) {
    const Index k = pair % kMemory;
    const auto delta_x = delta_x_history_.col(k).cwiseProduct(free_),
               delta_gradient = delta_gradient_history_.col(k).cwiseProduct(free_);
    curvature_[k] = delta_x.dot(delta_gradient);
    if (!(curvature_[k] > kLeastCurvatureCosine * delta_x.norm() * delta_gradient.norm())) {
      curvature_[k] = 0;
      continue;
    }
    if (scale == 0) scale = curvature_[k] / delta_gradient.squaredNorm();
    alpha_[k] = delta_x.dot(direction_) / curvature_[k];
    direction_ -= alpha_[k] * delta_gradient;
  }
  if (steepest > 0) direction_ *= scale > 0 ? scale : gradient_step_ / steepest;
  for (Index pair = oldest; pair < pairs_; ++pair) {
    const Index k = pair % kMemory;
    if (curvature_[k] == 0) continue;
    const double beta = delta_gradient_history_.col(k).dot(direction_) / curvature_[k];
    direction_ += (alpha_[k] - beta) * delta_x_history_.col(k).cwiseProduct(free_);
  }
  step_size_ =
      1 / std::max(1.0, direction_.lpNorm<Eigen::Infinity>() / std::max(1.0, gradient_step_));
}

void ProjectedLbfgs::propose() noexcept {
  const auto stuck = [&] {
    trial = (best_ + step_size_ * direction_).cwiseMax(lower).cwiseMin(upper);
    return !((trial - best_).lpNorm<Eigen::Infinity>() > kLeastStep);
  };
  converged_ = stuck();
  if (!converged_ || pairs_ == 0) return;
  // The curvature may be at fault, so restart from the gradient alone.
  pairs_ = 0;
  gradient_step_ = kFirstStep;
  choose_direction();
  step_size_ = kRestartStepSize;
  converged_ = stuck();
}

}  // namespace gaussprop::loops
