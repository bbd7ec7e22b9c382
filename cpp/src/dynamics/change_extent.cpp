#include "dynamics/change_extent.hpp"

#include <algorithm>
#include <cmath>

namespace gaussprop::loops {
namespace {

/// Length scales, in widths of the machine's range. That of a state rises from the first to the
/// second with the square of the share of the range where the change has been seen. A fault is
/// nearly linear in the controls, and a planner must not see it fade beyond their range.
constexpr double kLocalScale = 0.15, kGlobalScale = 1.5, kControlScale = 3;
/// A new change counts as seen everywhere for so many steps. Most faults are global, and taking
/// them so from the start halves the time to recover.
constexpr double kGlobalSteps = 150;
/// They move only when they are out by this factor, as each move blurs what was learned.
constexpr double kTolerance = 1.5;

/// The range of the fitted inputs leaves out this share at each end, where glitches lie.
constexpr double kTail = 0.02;

/// The ends of an empty range, and the length scale of a feature that has not moved.
constexpr double kVast = 1e50;
/// A feature has not moved if its range is within this share of its size.
constexpr double kRounding = 1e-12;

}  // namespace

ChangeExtent::ChangeExtent(std::vector<bool> is_control, Index outputs)
    : is_control_(std::move(is_control)),
      recent_(Matrix::Zero(is_control_.size(), 3)),
      lowest_(Matrix::Constant(recent_.rows(), 1 + outputs, kVast)),
      highest_(-lowest_),
      global_steps_(Vector::Zero(outputs)),
      lengthscales_(recent_.rows()) {}

void ChangeExtent::start_range(Index feature, Vector values) {
  std::sort(values.begin(), values.end());
  const Index tail = static_cast<Index>(kTail * values.size());
  lowest_(feature, 0) = values[tail];
  highest_(feature, 0) = values[values.size() - 1 - tail];
}

void ChangeExtent::visit(const double* features) noexcept {
  recent_.col(2) = recent_.col(1);
  recent_.col(1) = recent_.col(0);
  recent_.col(0) = Eigen::Map<const Vector>(features, recent_.rows());
  count_ = std::min(count_ + 1, 3.0);
  widen(0);
  global_steps_ = (global_steps_.array() - 1).max(0.0);
}

void ChangeExtent::start_change(Index output) noexcept { global_steps_[output] = kGlobalSteps; }

/// A range takes in the median of three steps, so that one wild input cannot stretch it.
void ChangeExtent::widen(Index column) noexcept {
  for (Index f = 0; f < recent_.rows() && count_ >= 3; ++f) {
    const auto [low, high] = std::minmax(recent_(f, 1), recent_(f, 2));
    const double middle = std::clamp(recent_(f, 0), low, high);
    lowest_(f, column) = std::min(lowest_(f, column), middle);
    highest_(f, column) = std::max(highest_(f, column), middle);
  }
}

const Vector* ChangeExtent::lengthscales(Index output, const double* present) noexcept {
  bool near = true;
  for (Index f = 0; f < recent_.rows(); ++f) {
    const double width = highest_(f, 0) - lowest_(f, 0);
    double& scale = lengthscales_[f] = kVast;
    if (width > kRounding * std::abs(highest_(f, 0)) + 1 / kVast) {
      const double share =
          global_steps_[output] > 0
              ? 1
              : std::clamp((highest_(f, 1 + output) - lowest_(f, 1 + output)) / width, 0.0, 1.0);
      const double widths =
          is_control_[f] ? kControlScale : std::max(kLocalScale, kGlobalScale * share * share);
      scale = std::min(widths * width, kVast);
    }
    near = near && scale < kTolerance * present[f] && present[f] < kTolerance * scale;
  }
  return near ? nullptr : &lengthscales_;
}

void ChangeExtent::visit_state(const gp::StateVisitor& visit) {
  visit("recent_features", recent_.data(), recent_.size());
  visit("recent_count", &count_, 1);
  visit("global_steps", global_steps_.data(), global_steps_.size());
  visit("lowest", lowest_.data(), lowest_.size());
  visit("highest", highest_.data(), highest_.size());
}

}  // namespace gaussprop::loops
