#include "dynamics/square_root_filter.hpp"

#include <Eigen/Jacobi>
#include <cmath>

#include "gp/exact.hpp"

namespace gaussprop::loops {

using namespace pieces;

SquareRootFilter::SquareRootFilter(Index E, Index M)
    : E_(E),
      M_(M),
      of_state_(E),
      of_measurement_(M),
      loadings_(M + 2 * E, M + 2 * E),
      shift_(M + 2 * E),
      magnitude_(M + E),
      measured_(M) {}

void SquareRootFilter::predict(const RowMatrix& root, const double* slope,
                               const double* unexplained) noexcept {
  const small::ConstMat noise = of_state_.factor(unexplained);
  conditioned_ = 0;
  shift_.setZero();
  loadings_.setZero();
  loadings_.block(M_, 0, E_, E_) = ConstRows(slope, E_, E_).transpose().lazyProduct(root);
  loadings_.block(M_, E_, E_, noise.cols()) = noise;
  loadings_.bottomLeftCorner(E_, E_).setIdentity();
  magnitude_.tail(E_) = loadings_.middleRows(M_, E_).rowwise().norm();
}

void SquareRootFilter::observe(const double* slope, const double* unexplained) noexcept {
  const small::ConstMat noise = of_measurement_.factor(unexplained);
  const ConstRows h(slope, E_, M_);
  loadings_.topRows(M_) = h.transpose().lazyProduct(loadings_.middleRows(M_, E_));
  loadings_.block(0, 2 * E_, M_, noise.cols()) = noise;
  for (Index i = 0; i < M_; ++i) {
    magnitude_[i] = h.col(i).cwiseAbs().dot(magnitude_.tail(E_)) + noise.row(i).norm();
  }
}

/// Whether a row's conditional standard deviation is only rounding.
bool SquareRootFilter::is_determined(Index row) const noexcept {
  constexpr double kRounding = 1e-14;  // Some 50 units in the last place, from the rotations.
  return loadings_.row(row).tail(loadings_.cols() - conditioned_).norm() <=
         kRounding * magnitude_[row];
}

/// Rotates the variables from `column` on, so that `row` depends on the first of them alone.
void SquareRootFilter::triangularise_row(Index row, Index column) noexcept {
  for (Index other = column + 1; other < loadings_.cols(); ++other) {
    if (loadings_(row, other) == 0) continue;
    Eigen::JacobiRotation<double> rotation;
    rotation.makeGivens(loadings_(row, column), loadings_(row, other));
    loadings_.bottomRows(loadings_.rows() - row).applyOnTheRight(column, other, rotation);
    loadings_(row, other) = 0;
  }
}

double SquareRootFilter::measure(Index entry, double innovation, double& log_density) noexcept {
  const double remainder = innovation - shift_[entry];
  if (is_determined(entry)) return remainder;
  triangularise_row(entry, conditioned_);
  const double std = loadings_(entry, conditioned_), z = remainder / std;
  measured_[conditioned_] = entry;
  shift_ += z * loadings_.col(conditioned_++);
  log_density -= std::log(std::abs(std)) + 0.5 * (z * z + gp::kLogTwoPi);
  return 0;
}

void SquareRootFilter::find_gain(RowMatrix& gain) const noexcept {
  gain.setZero();
  for (Index k = conditioned_ - 1; k >= 0; --k) {
    auto row = gain.row(measured_[k]);
    row = loadings_.col(k).segment(M_, E_);
    for (Index j = k + 1; j < conditioned_; ++j) {
      row -= loadings_(measured_[j], k) * gain.row(measured_[j]);
    }
    row /= loadings_(measured_[k], k);
  }
}

void SquareRootFilter::finish() noexcept {
  for (Index e = 0; e < E_; ++e) {
    // Later measurements would take what rounding left of an exactly measured entry for variance.
    if (is_determined(M_ + e)) loadings_.row(M_ + e).setZero();
    triangularise_row(M_ + e, conditioned_ + e);
  }
}

}  // namespace gaussprop::loops
