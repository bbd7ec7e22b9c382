#include "pieces/covariance.hpp"

namespace gaussprop::pieces {

Covariance::Covariance(Index dims)
    : dims_(dims), unit_(dims), work_(dims), rest_(dims, dims), factor_(dims, dims) {
  memory_ = Arena::allocate([&](Arena& arena) { input_ = GaussianInput(dims, arena); });
}

void Covariance::measure(const double* cov) noexcept {
  unit_ = ConstRows(cov, dims_, dims_).diagonal().cwiseAbs().cwiseMax(1e-300).cwiseSqrt();
}

Status Covariance::check(const double* mean, const double* cov, double* out) noexcept {
  measure(cov);
  work_.setConstant(1e-3 * unit_.maxCoeff());
  if (Status status = input_.set(mean, cov, unit_.data(), work_.data()); !status.ok()) {
    return status;
  }
  Packed checked(out, dims_);
  checked.mean = ConstValues(mean, dims_);
  checked.cov = ConstRows(cov, dims_, dims_);
  symmetrise(checked.cov);
  return {};
}

small::ConstMat Covariance::factor(const double* cov) noexcept {
  measure(cov);
  rest_ = small::ConstMat(cov, dims_, dims_);
  const Index rank = small::factor_semidefinite({rest_.data(), dims_, dims_}, unit_.data(),
                                                {factor_.data(), dims_, dims_}, work_.data());
  return {factor_.data(), dims_, rank};
}

/// Elimination without pivots or square roots, which settles the usual case at little cost.
bool Covariance::is_clearly_definite(const double* cov) noexcept {
  const ConstRows s(cov, dims_, dims_);
  for (Index i = 0; i < dims_; ++i) {
    for (Index j = 0; j <= i; ++j) {
      double entry = s(i, j);
      for (Index k = 0; k < j; ++k) entry -= rest_(k, i) * work_[k] * rest_(k, j);
      rest_(j, i) = entry;
    }
    if (!(rest_(i, i) > 1e-6 * std::abs(s(i, i)) + 1e-300)) return false;
    work_[i] = 1 / rest_(i, i);
  }
  return true;
}

void Covariance::keep_semidefinite(double* cov) noexcept {
  if (is_clearly_definite(cov)) return;
  const small::ConstMat f = factor(cov);
  if (f.cols() == dims_) return;
  Rows result(cov, dims_, dims_);
  result = f.lazyProduct(f.transpose());
  symmetrise(result);
}

}  // namespace gaussprop::pieces
