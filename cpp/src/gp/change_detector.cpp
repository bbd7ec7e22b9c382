#include "gp/change_detector.hpp"

#include <algorithm>
#include <cmath>

namespace gaussprop::gp {
namespace {

/// In standard deviations, as are all the constants here. One Gaussian error in 16,000 is beyond
/// it.
constexpr double kOutlier = 4;

/// A sum grows by each error less the allowance, and raises an alarm at the threshold. The first
/// test needs five outliers in a row, or about 35 errors of one standard deviation. The second
/// finds a bias of half that in about 150. By Siegmund's approximation, each raises a false alarm
/// less than once in 10^7 errors.
struct Test {
  double allowance, threshold;
};
constexpr Test kTests[] = {{0.5, 17}, {0.2, 45}};

/// The model's own error is the same at every visit to a point, so a bias of up to this many of its
/// standard deviations is no sign of a change.
constexpr double kOwnBias = 2;

}  // namespace

bool PredictionError::is_outlier() const noexcept {
  return !(std::abs(value) <= kOutlier * std::sqrt(variance()));
}

bool ChangeDetector::update(const PredictionError& error) noexcept {
  const double deviation = std::sqrt(error.variance());
  const double own_bias = kOwnBias * std::sqrt(error.model_variance);
  bool alarm = false;
  double* sum = sums_.data();
  for (const Test& test : kTests) {
    for (const double sign : {1.0, -1.0}) {
      const double score =
          std::clamp((sign * error.value - own_bias) / deviation, -kOutlier, kOutlier);
      *sum = std::fmax(*sum + score - test.allowance, 0.0);
      alarm |= *sum++ > test.threshold;
    }
  }
  if (alarm) sums_.fill(0);
  return alarm;
}

}  // namespace gaussprop::gp
