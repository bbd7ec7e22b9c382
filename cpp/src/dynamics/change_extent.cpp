#include "dynamics/change_extent.hpp"

#include <algorithm>
#include <cmath>

namespace gaussprop::loops {
namespace {

/// Length scales, in widths of the machine's range. That of a state falls from the second to the
/// first with the square of the share of the range where the change may be. A fault is nearly
/// linear in the controls, and a planner must not see it fade beyond their range.
constexpr double kLocalScale = 0.15, kGlobalScale = 1.5, kControlScale = 3;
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
      lowest_(Matrix::Constant(recent_.rows(), 1 + 2 * outputs, kVast)),
      highest_(-lowest_),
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
  for (Index output = 0; visited(output) < lowest_.cols(); ++output) widen(visited(output));
}

void ChangeExtent::start_change(Index output) noexcept {
  lowest_.middleCols(visited(output), 2).setConstant(kVast);
  highest_.middleCols(visited(output), 2).setConstant(-kVast);
}

void ChangeExtent::mark(Index output) noexcept {
  const Index column = changed(output);
  lowest_.col(column) = lowest_.col(column).cwiseMin(recent_.col(0));
  highest_.col(column) = highest_.col(column).cwiseMax(recent_.col(0));
}

double ChangeExtent::width(Index feature, Index column) const noexcept {
  return std::max(highest_(feature, column) - lowest_(feature, column), 0.0);
}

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
    const double whole = width(f, 0);
    double& scale = lengthscales_[f] = kVast;
    if (whole > kRounding * std::abs(highest_(f, 0)) + 1 / kVast) {
      const double absent = width(f, visited(output)) - width(f, changed(output));
      const double share = std::clamp(1 - absent / whole, 0.0, 1.0);
      const double widths =
          is_control_[f] ? kControlScale : std::max(kLocalScale, kGlobalScale * share * share);
      scale = std::min(widths * whole, kVast);
    }
    near = near && scale < kTolerance * present[f] && present[f] < kTolerance * scale;
  }
  return near ? nullptr : &lengthscales_;
}

void ChangeExtent::visit_state(const gp::StateVisitor& visit) {
  visit("recent_features", recent_.data(), recent_.size());
  visit("recent_count", &count_, 1);
  visit("lowest", lowest_.data(), lowest_.size());
  visit("highest", highest_.data(), highest_.size());
}

}  // namespace gaussprop::loops
