#include "switching/noise_imputer.hpp"

#include "switching/covariance.hpp"
#include "switching/whitening.hpp"

namespace gaussprop::switching {

NoiseImputer::NoiseImputer(const Array& autocorrelation, const Observed& observed) {
  const Index T = static_cast<Index>(observed.size());
  for (Index t = 0; t < T; ++t) {
    if (!observed[t]) missing_.push_back(t);
  }
  if (missing_.empty()) return;

  const Whitening whitening(autocorrelation, Observed(T, true));
  std::vector<Eigen::Triplet<double, Index>> weights;
  for (Index t = 0; t < T; ++t) {
    const Vector& filter = whitening.filters()[whitening.filter_index(t)];
    for (Index l = 0; l < std::min(filter.size(), t + 1); ++l)
      weights.emplace_back(t, t - l, filter[l]);
  }
  Sparse whiten(T, T), select(T, static_cast<Index>(missing_.size()));
  whiten.setFromTriplets(weights.begin(), weights.end());
  select.reserve(Eigen::VectorXi::Ones(select.cols()));
  for (Index i = 0; i < select.cols(); ++i) select.insert(missing_[i], i) = 1;
  precision_columns_ = whiten.transpose() * Sparse(whiten * select);
  if (factor_.compute(select.transpose() * precision_columns_).info() != Eigen::Success)
    refuse_scale();
}

void NoiseImputer::fill(Matrix& noise, Random& random) const {
  if (missing_.empty()) return;
  Matrix values = -(noise * precision_columns_).transpose();
  factor_.matrixL().solveInPlace(values);
  for (double& value : values.reshaped()) value += random.normal();
  factor_.matrixU().solveInPlace(values);
  for (Index i = 0; i < values.rows(); ++i) noise.col(missing_[i]) = values.row(i);
}

}  // namespace gaussprop::switching
