#include "switching/covariance.hpp"

#include <Eigen/Eigenvalues>
#include <limits>

#include "base/checks.hpp"
#include "linalg/gaussian_input.hpp"
#include "switching/stack.hpp"

namespace gaussprop::switching {

Matrix checked_root(const std::string& name, const Matrix& cov, Rank rank) {
  const Index D = cov.rows();
  const Vector sd =
      cov.diagonal().cwiseAbs().cwiseMax(std::numeric_limits<double>::min()).cwiseSqrt();
  GaussianInput input;
  const Buffer memory = Arena::allocate([&](Arena& arena) { input = GaussianInput(D, arena); });
  input.check_symmetry(name.c_str(), cov.data(), sd.data(), {Precision::float32}).require();

  // A pivot's rounding error is a few epsilons for each row, so a smaller pivot may be zero.
  constexpr double kPivotRounding = 8 * std::numeric_limits<double>::epsilon();
  const Eigen::ArrayXd lost = kPivotRounding * D * input.residual().diagonal();
  Matrix root = input.residual().triangularView<Eigen::Lower>();
  if (dense::cholesky(root) && (root.diagonal().array().square() > lost).all()) return root;

  const Status status = input.factorise(sd.data());
  if (rank == Rank::full) {
    const char* fault = status.ok() ? "is singular" : "has a negative eigenvalue";
    refuse("%s must be positive definite, but %s", name.c_str(), fault);
  }
  status.require();
  root.setZero().leftCols(input.rank()) = input.factor();
  return root;
}

Matrix cholesky_factor(Matrix matrix) {
  if (!dense::cholesky(matrix)) refuse_scale();
  return matrix;
}

Matrix outer_square(const dense::ConstRef& root) {
  return dense::product(root, plain, root, transposed);
}

Matrix inverse_of_root(const Matrix& root) {
  Matrix inverse = Matrix::Identity(root.rows(), root.rows());
  dense::solve(root, plain, inverse);
  return inverse;
}

Matrix transformed(const dense::ConstRef& map, const dense::ConstRef& matrix) {
  const Matrix half = dense::product(map, plain, matrix, plain);
  return dense::product(half, plain, map, transposed);
}

void refuse_scale() { refuse("covs or means are too large beside noise_cov for double precision"); }

void refuse_distance() { refuse("y is too far from what the model predicts for double precision"); }

Eigendecomposition::Eigendecomposition(const Matrix& symmetric) {
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(symmetric);
  axes = solver.eigenvectors();
  values = solver.eigenvalues();
}

}  // namespace gaussprop::switching
