#include "dynamics/root_filter.hpp"

#include <Eigen/Jacobi>
#include <cmath>

#include "gp/exact.hpp"

namespace gaussprop::loops {

using namespace pieces;

RootFilter::RootFilter(Index E, Index M)
    : E_(E),
      M_(M),
      of_state_(E),
      of_measurement_(M),
      sums_(M + 2 * E, M + 2 * E),
      shift_(M + 2 * E),
      size_(M + E) {}

void RootFilter::predict(const RowMatrix& root, const double* slope,
                         const double* unexplained) noexcept {
  const small::ConstMat noise = of_state_.factor(unexplained);
  used_ = 0;
  shift_.setZero();
  sums_.setZero();
  sums_.block(M_, 0, E_, E_) = ConstRows(slope, E_, E_).transpose().lazyProduct(root);
  sums_.block(M_, E_, E_, noise.cols()) = noise;
  sums_.bottomLeftCorner(E_, E_).setIdentity();
  size_.tail(E_) = sums_.middleRows(M_, E_).rowwise().norm();
}

void RootFilter::observe(const double* slope, const double* unexplained) noexcept {
  const small::ConstMat noise = of_measurement_.factor(unexplained);
  const ConstRows h(slope, E_, M_);
  sums_.topRows(M_) = h.transpose().lazyProduct(sums_.middleRows(M_, E_));
  sums_.block(0, 2 * E_, M_, noise.cols()) = noise;
  for (Index i = 0; i < M_; ++i) {
    size_[i] = h.col(i).cwiseAbs().dot(size_.tail(E_)) + noise.row(i).norm();
  }
}

/// Whether what is left of a row's spread is only rounding.
bool RootFilter::is_spent(Index row) const noexcept {
  return sums_.row(row).tail(sums_.cols() - used_).norm() <= 1e-14 * size_[row];
}

/// Rotates the variables from `column` on, so that `row` depends on the first of them alone.
void RootFilter::gather(Index row, Index column) noexcept {
  for (Index other = column + 1; other < sums_.cols(); ++other) {
    if (sums_(row, other) == 0) continue;
    Eigen::JacobiRotation<double> rotation;
    rotation.makeGivens(sums_(row, column), sums_(row, other));
    sums_.bottomRows(sums_.rows() - row).applyOnTheRight(column, other, rotation);
    sums_(row, other) = 0;
  }
}

double RootFilter::measure(Index entry, double departure, double& log_density) noexcept {
  const double surprise = departure - shift_[entry];
  if (is_spent(entry)) return surprise;
  gather(entry, used_);
  const double spread = sums_(entry, used_), z = surprise / spread;
  shift_ += z * sums_.col(used_++);
  log_density -= std::log(std::abs(spread)) + 0.5 * (z * z + gp::kLogTwoPi);
  return 0;
}

void RootFilter::finish() noexcept {
  for (Index e = 0; e < E_; ++e) {
    // Later measurements would take what rounding left of an exactly measured entry for spread.
    if (is_spent(M_ + e)) sums_.row(M_ + e).setZero();
    gather(M_ + e, used_ + e);
  }
}

}  // namespace gaussprop::loops
