#include "linalg/gaussian_input.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gaussprop {
namespace {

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
                          const double* magnitude) noexcept {
  const Index D = dims_;
  const auto s = small::ConstMat(cov, D, D).transpose();
  mean_ = mean;
  double widest = 0;
  for (Index i = 0; i < D; ++i) {
    if (!std::isfinite(mean[i])) {
      return Status::invalid("mean must be finite, but entry %td is %s", i, describe(mean[i]));
    }
    for (Index j = 0; j < D; ++j) {
      if (std::isfinite(s(i, j))) continue;
      return Status::invalid("cov must be finite, but entry (%td, %td) is %s", i, j,
                             describe(s(i, j)));
    }
    if (s(i, i) > 1e100 * unit[i] * unit[i]) {
      return Status::invalid(
          "cov is too wide: variance %td is %g, over 1e100 squared length scales", i, s(i, i));
    }
    widest = std::max(widest, std::abs(s(i, i)) / magnitude[i] / magnitude[i]);
  }

  // An entry may be off by a share of its two standard deviations, which is larger if it was
  // evidently computed in single precision. One that is zero may still hold the rounding errors of
  // the arithmetic that made the others.
  const double share = std::all_of(cov, cov + D * D, fits_single_precision) ? 1e-4 : 1e-8;
  const double spill = std::max(share * std::min(widest, 1.0), 1e-14);
  small::Vec slack(slack_, D);
  for (Index i = 0; i < D; ++i) {
    slack[i] = std::sqrt(share * std::abs(s(i, i)) + spill * magnitude[i] * magnitude[i]);
  }
  small::Mat residual(residual_, D, D);
  for (Index i = 0; i < D; ++i) {
    for (Index j = 0; j <= i; ++j) {
      if (std::abs(s(i, j) - s(j, i)) > slack[i] * slack[j]) {
        return Status::invalid(
            "cov must be symmetric, but entry (%td, %td) is %.10g and entry (%td, %td) is %.10g", i,
            j, s(i, j), j, i, s(j, i));
      }
      residual(i, j) = residual(j, i) = 0.5 * s(i, j) + 0.5 * s(j, i);
    }
  }
  rank_ = small::factor_semidefinite(residual, unit, {factor_, D, D}, work_, pivots_);
  for (Index i = 0; i < D; ++i) {
    for (Index j = 0; j <= i; ++j) {
      if (std::abs(residual(i, j)) <= slack[i] * slack[j]) continue;
      if (i == j && s(i, i) < 0) {
        return Status::invalid("cov must be positive semi-definite, but variance %td is %g", i,
                               s(i, i));
      }
      return Status::invalid(
          "cov must be positive semi-definite, but it has a negative eigenvalue: input %td is more "
          "than perfectly correlated with the others",
          i);
    }
  }
  return {};
}

}  // namespace gaussprop
