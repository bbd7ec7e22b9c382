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

void Covariance::keep_semidefinite(double* cov) noexcept {
  const small::ConstMat f = factor(cov);
  if (f.cols() == dims_) return;
  Rows result(cov, dims_, dims_);
  result = f.lazyProduct(f.transpose());
  symmetrise(result);
}

}  // namespace gaussprop::pieces
