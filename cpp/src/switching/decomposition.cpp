#include "switching/decomposition.hpp"

#include <algorithm>

#include "platform/interrupt.hpp"
#include "switching/covariance.hpp"

namespace gaussprop::switching {
namespace {

using simd::Coupling;

/// An eigenvalue below this share of the largest is rounding error.
constexpr double kRankTolerance = 1e-13;
/// Far below the noise, whose variance is 1. It only keeps an inverse finite.
constexpr double kLeastMeanSquare = 1e-12;

/// Two covariances, diagonalised together: axes diag(shares) axes' and axes diag(1 - shares) axes'.
struct JointDiagonalisation {
  JointDiagonalisation(const Matrix& first, const Matrix& second) {
    const Eigendecomposition total(first + second);
    const Index rank = (total.values.array() > kRankTolerance * total.values.maxCoeff()).count();
    axes.resize(first.rows(), 0);
    if (rank == 0) return;
    const Vector sizes = total.values.tail(rank).cwiseSqrt();
    const Matrix whiten = total.axes.rightCols(rank) * sizes.cwiseInverse().asDiagonal();
    const Eigendecomposition inner(transformed(whiten.transpose(), first));
    axes =
        dense::product(total.axes.rightCols(rank) * sizes.asDiagonal(), plain, inner.axes, plain);
    shares = inner.values.cwiseMax(0).cwiseMin(1);
  }
  Matrix axes;
  Eigen::ArrayXd shares;
};

/// A large covariance below all of `covs`.
Matrix common_part(const std::vector<Matrix>& covs) {
  Matrix common = Matrix::Zero(covs[0].rows(), covs[0].cols());
  for (const Matrix& cov : covs) common += cov / static_cast<double>(covs.size());
  for (const Matrix& cov : covs) {
    check_interrupt();
    const JointDiagonalisation joint(common, cov);
    if (joint.shares.size() == 0) continue;
    const Vector least = joint.shares.min(1 - joint.shares);
    common = dense::product(joint.axes * least.asDiagonal(), plain, joint.axes, transposed);
  }
  return common;
}

/// The same, but diagonal.
Vector common_diagonal(const std::vector<Matrix>& covs) {
  Vector least = covs[0].diagonal();
  for (const Matrix& cov : covs) least = least.cwiseMin(cov.diagonal());
  double share = 0.5;
  for (const Matrix& cov : covs) {
    const JointDiagonalisation joint(least.asDiagonal(), cov);
    if (joint.shares.size() > 0) share = std::max(share, joint.shares.maxCoeff());
  }
  return least * (1 - share) / share;
}

}  // namespace

Decomposition::Decomposition(const Parameters& given)
    : parameters(given),
      transitions(given),
      response(given),
      mixing(!response.shared() && response.filter().coupling != Coupling::separate),
      whiten(inverse_of_root(given.noise_root)),
      unwhiten(given.noise_root),
      to_basis(response.basis()),
      from_basis(response.inverse_basis()),
      excess(response.covs_in_basis(given)) {
  const Index K = given.states, D = given.features, L = response.lags();
  common = Stack(1, D, 1);
  if (mixing || response.shared()) {
    tied = std::all_of(excess.begin(), excess.end(),
                       [&](const Matrix& cov) { return cov == excess[0]; });
    if (tied) excess.resize(1);
    const Eigendecomposition spectrum(tied ? excess[0] : common_part(excess));
    const Matrix rotation = spectrum.axes.transpose();
    common[0] = spectrum.values.cwiseMax(0);
    for (Matrix& cov : excess) cov = transformed(rotation, cov);
    if (tied) excess.assign(K, common[0].col(0).asDiagonal());
    to_basis = dense::product(rotation, plain, to_basis, plain);
    from_basis = dense::product(from_basis, plain, rotation, transposed);
    whiten = dense::product(rotation, plain, whiten, plain);
    unwhiten = dense::product(unwhiten, plain, rotation, transposed);
  } else {
    common[0] = common_diagonal(excess);
  }

  taps = Stack(L, D, block_columns());
  for (Index l = 0; l < L; ++l) {
    Matrix seen = Matrix::Zero(D, D);
    add_response(given.response, l, from_basis, seen);
    if (mixing) {
      dense::add_product(1, whiten, plain, seen, plain, taps[l].leftCols(D));
    } else {
      taps[l] = whiten.cwiseProduct(seen.transpose()).rowwise().sum();
    }
  }

  means = Stack(1, D, K + 1);
  dense::add_product(1, to_basis, plain,
                     columns(given.means.data(), K, D).colwise() - response.centre(), plain,
                     means[0].leftCols(K));
  Matrix pooled = outer_square(means[0]);
  if (!pooled.allFinite()) refuse_scale();
  mean_squares = Vector::Constant(D, kLeastMeanSquare);
  for (Index k = 0; k < K; ++k) {
    excess[k].diagonal() -= common[0];
    pooled += excess[k];
    mean_squares = mean_squares.cwiseMax(excess[k].diagonal() + means[0].col(k).cwiseAbs2());
  }
  excess.push_back(pooled / K);

  // Symmetric roots keep w close to where it was when a swap changes its label.
  roots = Stack(K + 1, D, D);
  for (Index k = tied ? K : 0; k <= K; ++k) {
    check_interrupt();
    const Eigendecomposition spectrum(excess[k]);
    const Matrix half = spectrum.axes * spectrum.values.cwiseMax(0).cwiseSqrt().asDiagonal();
    dense::add_product(1, half, plain, spectrum.axes, transposed, roots[k]);
    excess[k] = outer_square(half);
  }
}

}  // namespace gaussprop::switching
