#include "switching/whitening.hpp"

#include <cmath>
#include <cstdint>
#include <map>

#include "gaussprop/status.hpp"

namespace gaussprop::switching {
namespace {

/// Bit l is set if the frame l before is used.
using Window = std::uint64_t;
static_assert(SwitchingLimits::noise_order < 63);

/// Below this share of new variance in a frame, the filters lose half of their digits.
constexpr double kLeastInnovation = 1e-8;

Window full_window(const Array& autocorrelation) {
  return (Window{2} << autocorrelation.values.size()) - 1;
}

/// The last row of the inverse Cholesky factor of the window's correlations, or NaN if it has none.
Vector find_filter(const Array& autocorrelation, Window window) {
  const Index p = static_cast<Index>(autocorrelation.values.size());
  std::vector<Index> lags;
  for (Index l = p; l >= 0; --l) {
    if (window >> l & 1) lags.push_back(l);
  }
  const Index n = static_cast<Index>(lags.size());
  Matrix factor = Matrix::Identity(n, n), last = factor.rightCols(1);
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j < i; ++j) factor(i, j) = autocorrelation.values[lags[j] - lags[i] - 1];
  }
  if (!dense::cholesky(factor)) return Vector::Constant(p + 1, NAN);
  dense::solve(factor, dense::transposed, last);
  Vector filter = Vector::Zero(p + 1);
  for (Index i = 0; i < n; ++i) filter[lags[i]] = last(i);
  return filter;
}

}  // namespace

Whitening::Whitening(const Array& autocorrelation, const Observed& observed) {
  const Window full = full_window(autocorrelation);
  const Vector usual = find_filter(autocorrelation, full);
  filters_ = {Vector::Zero(usual.size()), usual};
  std::map<Window, Index> known{{0, kMissing}, {full, kUsual}};
  Window window = 0;
  for (const char seen : observed) {
    window = (window << 1 | (seen != 0)) & full;
    const auto [entry, is_new] = known.try_emplace(seen ? window : 0, filters_.size());
    if (is_new) filters_.push_back(find_filter(autocorrelation, window));
    kinds_.push_back(entry->second);
  }
}

Matrix Whitening::whiten(const dense::ConstRef& series) const {
  Matrix innovations(series.rows(), series.cols());
  for (Index t = 0; t < series.cols(); ++t) {
    const Vector& filter = filters_[kinds_[t]];
    innovations.col(t) = filter[0] * series.col(t);
    for (Index l = 1; l < filter.size(); ++l) {
      if (filter[l] != 0) innovations.col(t) += filter[l] * series.col(t - l);
    }
  }
  return innovations;
}

void Whitening::colour(dense::Ref innovations) const {
  for (Index t = 0; t < innovations.cols(); ++t) {
    const Vector& filter = filters_[kinds_[t]];
    for (Index l = 1; l < filter.size(); ++l) {
      if (filter[l] != 0) innovations.col(t) -= filter[l] * innovations.col(t - l);
    }
    innovations.col(t) *= kinds_[t] == kMissing ? 0 : 1 / filter[0];
  }
}

double Whitening::log_determinant() const {
  double total = 0;
  for (const Index kind : kinds_) total += kind == kMissing ? 0 : std::log(filters_[kind][0]);
  return total;
}

void check_autocorrelation(const Array& autocorrelation) {
  const double gain = find_filter(autocorrelation, full_window(autocorrelation))[0];
  if (gain * gain * kLeastInnovation < 1) return;
  Status::invalid(
      "noise_autocorrelation cannot be that of any noise: the correlation matrix of successive "
      "frames that it gives is not positive definite")
      .raise();
}

}  // namespace gaussprop::switching
