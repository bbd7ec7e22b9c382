#include "switching/whitening.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>

#include "base/checks.hpp"
#include "switching/stack.hpp"

namespace gaussprop::switching {
namespace {

/// Bit l is set if the frame l before is used.
using Window = std::uint64_t;
/// How many frames more than p a filter may look back, across gaps.
constexpr Index kGapLookback = 10;
static_assert(SwitchingLimits::noise_order + kGapLookback < 63);

/// Below this share of new variance in a frame, the filters lose half of their digits.
constexpr double kLeastInnovation = 1e-8;

Window lags_up_to(Index lag) { return (Window{2} << lag) - 1; }

/// The last row of the inverse Cholesky factor of the window's correlations, or NaN if it has none.
Vector find_filter(const std::vector<double>& correlations, Window window) {
  const Index memory = static_cast<Index>(correlations.size());
  std::vector<Index> lags;
  for (Index l = memory; l >= 0; --l) {
    if (window >> l & 1) lags.push_back(l);
  }
  const Index n = static_cast<Index>(lags.size());
  Matrix factor = Matrix::Identity(n, n), last = factor.rightCols(1);
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j < i; ++j) factor(i, j) = correlations[lags[j] - lags[i] - 1];
  }
  if (!dense::cholesky(factor)) return Vector::Constant(memory + 1, NAN);
  dense::solve(factor, transposed, last);
  Vector filter = Vector::Zero(memory + 1);
  for (Index i = 0; i < n; ++i) filter[lags[i]] = last(i);
  return filter;
}

/// The correlations, with `more` lags that follow from the autoregression.
std::vector<double> extended(const Array& autocorrelation, Index more) {
  std::vector<double> correlations(autocorrelation.values.begin(), autocorrelation.values.end());
  const Index p = static_cast<Index>(correlations.size());
  const Vector filter = find_filter(correlations, lags_up_to(p));
  for (Index added = 0; added < more; ++added) {
    const Eigen::Map<const Vector> latest(correlations.data() + added, p);
    correlations.push_back(-filter.tail(p).dot(latest.reverse()) / filter[0]);
  }
  return correlations;
}

/// Frames before p successive ones tell no more.
Window screened(Window window, Index p) {
  const Window successive = lags_up_to(p) - 1;
  for (Index l = 0; window >> l >= successive && l < kGapLookback; ++l) {
    if ((window >> l & successive) == successive) return window & lags_up_to(l + p);
  }
  return window;
}

bool has_gap(const Observed& observed) {
  const auto missing =
      std::find(std::find(observed.begin(), observed.end(), true), observed.end(), false);
  return std::find(missing, observed.end(), true) != observed.end();
}

}  // namespace

Whitening::Whitening(const Array& autocorrelation, const Observed& observed) {
  const Index p = static_cast<Index>(autocorrelation.values.size());
  const Index lookback = p > 0 && has_gap(observed) ? kGapLookback : 0;
  const std::vector<double> correlations = extended(autocorrelation, lookback);
  filters_ = {Vector::Zero(p + lookback + 1), find_filter(correlations, lags_up_to(p))};
  std::map<Window, Index> known{{0, kMissing}, {lags_up_to(p), kStationary}};
  Window window = 0;
  for (const char seen : observed) {
    window = (window << 1 | (seen != 0)) & lags_up_to(p + lookback);
    const auto [entry, is_new] = known.try_emplace(seen ? screened(window, p) : 0, filters_.size());
    if (is_new) filters_.push_back(find_filter(correlations, entry->first));
    filter_indices_.push_back(entry->second);
  }
}

Matrix Whitening::whiten(const dense::ConstRef& series) const {
  Matrix innovations(series.rows(), series.cols());
  for (Index t = 0; t < series.cols(); ++t) {
    const Vector& filter = filters_[filter_indices_[t]];
    innovations.col(t) = filter[0] * series.col(t);
    for (Index l = 1; l < filter.size(); ++l) {
      if (filter[l] != 0) innovations.col(t) += filter[l] * series.col(t - l);
    }
  }
  return innovations;
}

void Whitening::colour(dense::Ref innovations) const {
  for (Index t = 0; t < innovations.cols(); ++t) {
    const Vector& filter = filters_[filter_indices_[t]];
    for (Index l = 1; l < filter.size(); ++l) {
      if (filter[l] != 0) innovations.col(t) -= filter[l] * innovations.col(t - l);
    }
    innovations.col(t) *= filter_indices_[t] == kMissing ? 0 : 1 / filter[0];
  }
}

double Whitening::log_determinant() const {
  double total = 0;
  for (const Index filter_index : filter_indices_)
    total += filter_index == kMissing ? 0 : std::log(filters_[filter_index][0]);
  return total;
}

void check_autocorrelation(const Array& autocorrelation) {
  const double gain = Whitening(autocorrelation, {}).filters()[Whitening::kStationary][0];
  if (gain * gain * kLeastInnovation < 1) return;
  refuse(
      "noise_autocorrelation cannot be that of any noise: the correlation matrix of successive "
      "frames that it gives is not positive definite");
}

}  // namespace gaussprop::switching
