#include "switching/covariance.hpp"

#include <Eigen/Eigenvalues>
#include <cmath>
#include <limits>
#include <optional>

#include "linalg/gaussian_input.hpp"
#include "switching/stack.hpp"

namespace gaussprop::switching {
namespace {

/// A pivot's rounding error is a few epsilons for each row, so a smaller pivot may be zero.
constexpr double kPivotRoundings = 8;

/// The Cholesky factor, unless a pivot is lost in rounding.
std::optional<Matrix> sound_cholesky(const Matrix& matrix) {
  Matrix root = matrix.triangularView<Eigen::Lower>();
  const double lost =
      kPivotRoundings * std::numeric_limits<double>::epsilon() * static_cast<double>(root.rows());
  if (dense::cholesky(root) &&
      (root.diagonal().array().square() > lost * matrix.diagonal().array()).all()) {
    return root;
  }
  return std::nullopt;
}

/// Applies the library's rule for covariances, with each feature in units of its own standard
/// deviation. Parameters may have been kept in single precision. Returns a square F with F F' =
/// `cov`, which is the Cholesky factor if there is one.
Matrix checked_root(const char* name, const Matrix& cov, bool must_be_definite) {
  const Index D = cov.rows();
  const Vector sd =
      cov.diagonal().cwiseAbs().cwiseMax(std::numeric_limits<double>::min()).cwiseSqrt();
  GaussianInput input;
  const Buffer memory = Arena::allocate([&](Arena& arena) { input = GaussianInput(D, arena); });
  input.check_symmetry(name, cov.data(), sd.data(), {Precision::float32}).require();
  if (auto root = sound_cholesky(input.residual())) return *root;
  const Status status = input.factorise(sd.data());
  if (must_be_definite) {
    const char* fault = status.ok() ? "is singular" : "has a negative eigenvalue";
    Status::invalid("%s must be positive definite, but %s", name, fault).raise();
  }
  status.require();
  Matrix root = Matrix::Zero(D, D);
  root.leftCols(input.rank()) = input.factor();
  return root;
}

}  // namespace

Matrix definite_root(const std::string& name, const dense::ConstRef& matrix) {
  return checked_root(name.c_str(), matrix, true);
}

Matrix semidefinite_root(const std::string& name, const dense::ConstRef& matrix) {
  return checked_root(name.c_str(), matrix, false);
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

void refuse_scale() {
  Status::invalid("covs or means are too large beside noise_cov for double precision").raise();
}

void refuse_distance() {
  Status::invalid("y is too far from what the model predicts for double precision").raise();
}

Eigendecomposition::Eigendecomposition(const Matrix& symmetric) {
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(symmetric);
  axes = solver.eigenvectors();
  values = solver.eigenvalues();
}

}  // namespace gaussprop::switching
