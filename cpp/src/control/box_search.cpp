#include "control/box_search.hpp"

#include <algorithm>
#include <cmath>

namespace gaussprop::loops {
namespace {

/// The first move that has no curvature to go by, and the shortest that is worth a trial.
constexpr double kFirstMove = 0.1, kLeastMove = 1e-7;

/// The share of the linear decrease that a trial must reach.
constexpr double kArmijo = 1e-4;

}  // namespace

BoxSearch::BoxSearch(Index size)
    : trial(size),
      lower(size),
      upper(size),
      best_(size),
      gradient_(size),
      free_(size),
      direction_(size),
      alpha_(kMemory),
      curvature_(kMemory),
      moves_(size, kMemory),
      turns_(size, kMemory) {}

void BoxSearch::start(double value, const Vector& gradient) noexcept {
  best_ = trial;
  value_ = value;
  gradient_ = gradient;
  pairs_ = 0;
  reach_ = kFirstMove;
  choose_direction();
  propose();
}

bool BoxSearch::update(double value, const Vector& gradient) noexcept {
  const double expected = gradient_.dot(trial - best_);
  const bool better = value < value_ && value - value_ <= kArmijo * expected;
  if (better) {
    moves_.col(pairs_ % kMemory) = trial - best_;
    turns_.col(pairs_ % kMemory) = gradient - gradient_;
    ++pairs_;
    reach_ = std::max(kFirstMove, 4 * (trial - best_).lpNorm<Eigen::Infinity>());
    best_ = trial;
    value_ = value;
    gradient_ = gradient;
    choose_direction();
  } else {
    // The minimum of the parabola through what is known, within reason.
    const double share = -0.5 * expected / (value - value_ - expected);
    length_ *= share > 0.1 ? std::min(share, 0.5) : 0.1;
  }
  propose();
  return better;
}

/// The two-loop recursion, on the entries that no bound holds.
void BoxSearch::choose_direction() noexcept {
  for (Index i = 0; i < best_.size(); ++i) {
    const double room = gradient_[i] > 0 ? best_[i] - lower[i] : upper[i] - best_[i];
    free_[i] = room > kLeastMove ? 1 : 0;
  }
  direction_ = -gradient_.cwiseProduct(free_);
  const double steepest = direction_.lpNorm<Eigen::Infinity>();
  const Index oldest = std::max<Index>(pairs_ - kMemory, 0);
  double scale = 0;
  for (Index pair = pairs_ - 1; pair >= oldest; --pair) {
    const Index k = pair % kMemory;
    const auto move = moves_.col(k).cwiseProduct(free_), turn = turns_.col(k).cwiseProduct(free_);
    curvature_[k] = move.dot(turn);
    if (!(curvature_[k] > 1e-8 * move.norm() * turn.norm())) {
      curvature_[k] = 0;
      continue;
    }
    if (scale == 0) scale = curvature_[k] / turn.squaredNorm();
    alpha_[k] = move.dot(direction_) / curvature_[k];
    direction_ -= alpha_[k] * turn;
  }
  if (steepest > 0) direction_ *= scale > 0 ? scale : reach_ / steepest;
  for (Index pair = oldest; pair < pairs_; ++pair) {
    const Index k = pair % kMemory;
    if (curvature_[k] == 0) continue;
    const double beta = turns_.col(k).dot(direction_) / curvature_[k];
    direction_ += (alpha_[k] - beta) * moves_.col(k).cwiseProduct(free_);
  }
  length_ = 1 / std::max(1.0, direction_.lpNorm<Eigen::Infinity>() / std::max(1.0, reach_));
}

void BoxSearch::propose() noexcept {
  const auto stuck = [&] {
    trial = (best_ + length_ * direction_).cwiseMax(lower).cwiseMin(upper);
    return !((trial - best_).lpNorm<Eigen::Infinity>() > kLeastMove);
  };
  converged_ = stuck();
  if (!converged_ || pairs_ == 0) return;
  // The curvature may be at fault, so the gradient alone gets the last word.
  pairs_ = 0;
  reach_ = kFirstMove;
  choose_direction();
  length_ = 1e-3;
  converged_ = stuck();
}

}  // namespace gaussprop::loops
