#include "linalg/gaussian_input.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gaussprop {
namespace {

/// What rounding may have done to a covariance. Entry (i, j) may be off by slack_i slack_j, where
/// slack_i^2 is the sum of these three terms.
struct Rounding {
  /// Times variance i.
  double of_own;
  /// Times the widest variance, in input i's units: an entry that should be zero may hold the
  /// rounding errors of the arithmetic that made the others.
  double of_widest;
  /// For entries that underflowed.
  double absolute;
};

/// By Precision. Doubles and floats may have lost half their digits, as in a Kalman update. The
/// 16-bit types have too few for that, and get 16 units in the last place.
constexpr Rounding kRounding[] = {
    {1e-8, 1e-8, 0}, {1e-4, 1e-4, 0}, {0x1p-6, 0x1p-10, 0x1p-20}, {0x1p-3, 0x1p-7, 0}};

/// Errors below this share of a magnitude squared, some 50 units in the last place of a double,
/// count as rounding even if no variance is larger.
constexpr double kLeastRounding = 1e-14;

/// In squared units. Products of three such variances still fit a double.
constexpr double kWidestVariance = 1e100;

const char* describe(double value) { return std::isnan(value) ? "NaN" : "infinite"; }

bool fits_single_precision(double value) {
  return std::abs(value) <= std::numeric_limits<float>::max() && value == static_cast<float>(value);
}

}  // namespace

GaussianInput::GaussianInput(Index dims, Arena& arena)
    : dims_(dims),
      factor_(arena.take(dims * dims)),
      residual_(arena.take(dims * dims)),
      slack_(arena.take(dims)),
      work_(arena.take(dims)),
      pivots_(arena.take_indices(dims)) {}

Status GaussianInput::set(const double* mean, const double* cov, const double* unit,
                          const double* magnitude, CovarianceTolerance tolerance) noexcept {
  mean_ = mean;
  for (Index i = 0; i < dims_; ++i) {
    if (!std::isfinite(mean[i])) {
      return Status::invalid("mean must be finite, but entry %td is %s", i, describe(mean[i]));
    }
    const double variance = cov[i * dims_ + i];
    if (variance > kWidestVariance * unit[i] * unit[i] && std::isfinite(variance)) {
      return Status::invalid(
          "cov is too wide: variance %td is %g, over 1e100 squared length scales", i, variance);
    }
  }
  if (Status status = check_symmetry("cov", cov, magnitude, tolerance); !status.ok()) return status;
  return factorise(unit);
}

Status GaussianInput::check_symmetry(const char* name, const double* cov, const double* magnitude,
                                     CovarianceTolerance tolerance) noexcept {
  name_ = name;
  cov_ = cov;
  magnitude_ = magnitude;
  tolerance_ = tolerance;
  has_slack_ = false;
  const Index D = dims_;
  for (Index at = 0; at < D * D; ++at) {
    if (std::isfinite(cov[at])) continue;
    return Status::invalid("%s must be finite, but entry (%td, %td) is %s", name, at / D, at % D,
                           describe(cov[at]));
  }
  const auto s = small::ConstMat(cov, D, D).transpose();
  small::Mat residual(residual_, D, D);
  for (Index i = 0; i < D; ++i) {
    for (Index j = 0; j <= i; ++j) {
      if (!tolerance.symmetric_part && !is_rounding(s(i, j) - s(j, i), i, j)) {
        return Status::invalid(
            "%s must be symmetric, but entry (%td, %td) is %.10g and entry (%td, %td) is %.10g",
            name, i, j, s(i, j), j, i, s(j, i));
      }
      residual(i, j) = residual(j, i) = 0.5 * s(i, j) + 0.5 * s(j, i);
    }
  }
  return {};
}

Status GaussianInput::factorise(const double* unit) noexcept {
  const Index D = dims_;
  const small::Mat residual(residual_, D, D);
  rank_ = small::factor_semidefinite(residual, unit, {factor_, D, D}, work_, pivots_);
  for (Index i = 0; i < D; ++i) {
    for (Index j = 0; j <= i; ++j) {
      if (is_rounding(residual(i, j), i, j)) continue;
      if (i == j && variance(i) < 0) {
        return Status::invalid("%s must be positive semi-definite, but variance %td is %g", name_,
                               i, variance(i));
      }
      return Status::invalid(
          "%s must be positive semi-definite, but it has a negative eigenvalue: entry %td is more "
          "than perfectly correlated with the others",
          name_, i);
    }
  }
  return {};
}

inline bool GaussianInput::is_rounding(double error, Index i, Index j) noexcept {
  // No slack is less than this, which settles the usual case without a division or a square root.
  if (std::abs(error) <= kRounding[0].of_own * std::min(variance(i), variance(j))) return true;
  if (!has_slack_) find_slack();
  return std::abs(error) <= slack_[i] * slack_[j];
}

void GaussianInput::find_slack() noexcept {
  const bool single = tolerance_.precision == Precision::float64 &&
                      std::all_of(cov_, cov_ + dims_ * dims_, fits_single_precision);
  const Rounding& rounding =
      kRounding[static_cast<int>(single ? Precision::float32 : tolerance_.precision)];
  double widest = 0;
  for (Index i = 0; i < dims_; ++i) {
    widest = std::max(widest, std::abs(variance(i)) / magnitude_[i] / magnitude_[i]);
  }
  const double of_others = std::max(rounding.of_widest * std::min(widest, 1.0), kLeastRounding);
  for (Index i = 0; i < dims_; ++i) {
    slack_[i] = std::sqrt(rounding.of_own * std::abs(variance(i)) +
                          of_others * magnitude_[i] * magnitude_[i] + rounding.absolute +
                          tolerance_.absolute);
  }
  has_slack_ = true;
}

}  // namespace gaussprop
