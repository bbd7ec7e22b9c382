#include "switching/covariance.hpp"

#include <Eigen/Eigenvalues>
#include <cmath>
#include <limits>
#include <optional>

#include "gaussprop/status.hpp"
#include "switching/stack.hpp"

namespace gaussprop::switching {
namespace {

/// What counts as rounding in a correlation. It admits matrices that were kept in single precision.
constexpr double kRounding = 1e-6;
/// A pivot's rounding error is a few epsilons for each row, so a smaller pivot may be zero.
constexpr double kPivotRoundings = 8;

Matrix symmetrised(const std::string& name, const dense::ConstRef& matrix) {
  const Vector sd = matrix.diagonal().cwiseAbs().cwiseSqrt();
  for (Index i = 0; i < sd.size(); ++i) {
    for (Index j = 0; j < i; ++j) {
      const double gap = std::abs(matrix(i, j) - matrix(j, i));
      if (gap <= kRounding * sd[i] * sd[j]) continue;
      Status::invalid(
          "%s must be symmetric, but its entries (%td, %td) and (%td, %td) differ by %g",
          name.c_str(), j, i, i, j, gap)
          .raise();
    }
  }
  return 0.5 * matrix + 0.5 * matrix.transpose();
}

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

Matrix root_by_spectrum(const std::string& name, const Matrix& matrix, const char* quality) {
  const Vector sd = matrix.diagonal().cwiseAbs().cwiseSqrt();
  // A feature of no variance may covary with nothing.
  const Matrix correlation =
      (matrix.array() == 0).select(0, matrix.array() / (sd * sd.transpose()).array());
  if (correlation.allFinite()) {
    const Eigendecomposition spectrum(correlation);
    if (spectrum.values[0] >= -kRounding) {
      return sd.asDiagonal() * spectrum.axes * spectrum.values.cwiseMax(0).cwiseSqrt().asDiagonal();
    }
  }
  Status::invalid("%s must be %s, but has a negative eigenvalue", name.c_str(), quality).raise();
}

}  // namespace

Matrix definite_root(const std::string& name, const dense::ConstRef& matrix) {
  const Matrix symmetric = symmetrised(name, matrix);
  if (auto root = sound_cholesky(symmetric)) return *root;
  root_by_spectrum(name, symmetric, "positive definite");
  Status::invalid("%s must be positive definite, but is singular", name.c_str()).raise();
}

Matrix semidefinite_root(const std::string& name, const dense::ConstRef& matrix) {
  const Matrix symmetric = symmetrised(name, matrix);
  if (auto root = sound_cholesky(symmetric)) return *root;
  return root_by_spectrum(name, symmetric, "positive semi-definite");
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
