#include "dynamics/step_errors.hpp"

#include <algorithm>
#include <cmath>

namespace gaussprop::loops {
namespace {

/// The median distance between two independent Gaussian values, in their standard deviations.
constexpr double kMedianDistance = 0.9539;

/// A change whose errors vary in sign, as when a motor that is driven both ways weakens, shows as a
/// rise in the noise. A rise by this factor is more than chance gives once in 10^6 steps.
constexpr double kRise = 2.5;

/// The usual noise level forgets at this rate, so that it lags behind a rise.
constexpr double kUsualRate = 0.005;

/// Successive innovations have opposite signs if a sensor is noisier than the model says. The gain
/// then rises at this rate, by the product of the two in standard deviations, each within a limit
/// against glitches. It stays below one, at which the filter would never forget.
constexpr double kGainRate = 0.01, kLargestScore = 2, kLargestGain = 0.9;

template <std::size_t kSize>
double median(std::array<double, kSize> values) noexcept {
  std::nth_element(values.begin(), values.begin() + kSize / 2, values.end());
  return values[kSize / 2];
}

template <std::size_t kSize>
void push(std::array<double, kSize>& values, double newest) noexcept {
  std::copy_backward(values.begin(), values.end() - 1, values.end());
  values[0] = newest;
}

}  // namespace

double StepErrors::gain(double sensor_variance, bool linked) const noexcept {
  return linked && variance_ > 0 ? sensor_variance / variance_ : 0;
}

StepErrors::SensorNoise StepErrors::sensor_noise(double sensor_variance,
                                                 bool linked) const noexcept {
  const double share = gain(sensor_variance, linked);
  return {share * last_, (1 - share) * sensor_variance};
}

double StepErrors::start(double process_variance, double sensor_variance, double slope,
                         bool linked) noexcept {
  const double share = gain(sensor_variance, linked);
  variance_ = process_variance + sensor_variance * (1 + slope * slope * (1 - share));
  link_ = linked ? std::clamp(slope, -1.0, 1.0) : 0;
  return carried_ = slope * share + link_ * (1 - share) * extra_gain_;
}

gp::PredictionError StepErrors::innovation(double error, double model_variance,
                                           double rounding) noexcept {
  last_ = error + carried_ * last_;
  const double level = std::max(noise_level(), rounding);
  return {last_, std::max(variance_, level * level), model_variance};
}

/// From the differences of the errors, which a bias leaves as they are.
double StepErrors::noise_level() const noexcept {
  std::array<double, kNoiseSteps> distances;
  for (Index k = 0; k < kNoiseSteps; ++k) distances[k] = std::abs(scaled_[k] - scaled_[k + 1]);
  return median(distances) / kMedianDistance;
}

bool StepErrors::record(const gp::PredictionError& error) noexcept {
  push(recent_, std::abs(error.value));
  push(scaled_, error.value * std::sqrt(error.noise / error.variance()));
  const auto score = [&](Index k) {
    return std::clamp(scaled_[k] / std::sqrt(error.noise), -kLargestScore, kLargestScore);
  };
  extra_gain_ =
      std::clamp(extra_gain_ - kGainRate * link_ * score(0) * score(1), 0.0, kLargestGain);
  const double level = noise_level();
  const bool risen = level > kRise * std::max(usual_level_, std::sqrt(variance_));
  usual_level_ += (risen ? 1 : kUsualRate) * (level - usual_level_);
  return detector_.update(error) || risen;
}

double StepErrors::recent_size() const noexcept { return median(recent_); }

void StepErrors::visit_state(const gp::StateVisitor& visit) {
  detector_.visit_state(visit);
  visit("innovations", &last_, 1);
  visit("innovation_variances", &variance_, 1);
  visit("recent_errors", recent_.data(), kRecentSteps);
  visit("scaled_errors", scaled_.data(), kNoiseSteps + 1);
  visit("extra_gains", &extra_gain_, 1);
  visit("usual_noise", &usual_level_, 1);
}

}  // namespace gaussprop::loops
