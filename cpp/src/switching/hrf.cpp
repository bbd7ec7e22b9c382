#include <cmath>
#include <numeric>

#include "base/checks.hpp"
#include "gaussprop/switching.hpp"

namespace gaussprop {
namespace {

/// As Friston et al. (1998) define the response.
constexpr double kSeconds = 32, kPeakShape = 6, kUndershootShape = 16, kPeakToUndershoot = 6;
/// Samples much further apart than the longest miss the peak, and sum to zero or less.
constexpr double kShortestTr = 1e-4, kLongestTr = 10;

double gamma_density(double t, double shape) {
  return std::pow(t, shape - 1) * std::exp(-t) / std::tgamma(shape);
}

}  // namespace

Array hrf(double tr) {
  if (!(tr >= kShortestTr && tr <= kLongestTr)) {
    refuse("tr must be a positive time in seconds, from %g to %g, got %g", kShortestTr, kLongestTr,
           tr);
  }
  // The margin keeps the last sample when tr divides 32 but for rounding.
  constexpr double kMargin = 1e-6;
  Array response({static_cast<Index>(kSeconds / tr + kMargin) + 1});
  for (Index l = 0; l < response.shape[0]; ++l) {
    const double t = tr * static_cast<double>(l);
    response[l] =
        gamma_density(t, kPeakShape) - gamma_density(t, kUndershootShape) / kPeakToUndershoot;
  }
  const double total = std::accumulate(response.values.begin(), response.values.end(), 0.0);
  for (double& value : response.values) value /= total;
  return response;
}

}  // namespace gaussprop
