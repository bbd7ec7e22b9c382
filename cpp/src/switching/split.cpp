#include "switching/split.hpp"

#include <algorithm>

#include "platform/interrupt.hpp"
#include "switching/covariance.hpp"

namespace gaussprop::switching {
namespace {

using dense::plain;
using dense::transposed;
using simd::Coupling;

/// Two covariances as axes diag(shares) axes' and axes diag(1 - shares) axes'.
struct Pencil {
  Pencil(const Matrix& first, const Matrix& second) {
    const Spectrum total(first + second);
    const Index rank = (total.values.array() > 1e-13 * total.values.maxCoeff()).count();
    axes.resize(first.rows(), 0);
    if (rank == 0) return;
    const Vector sizes = total.values.tail(rank).cwiseSqrt();
    const Matrix whiten = total.axes.rightCols(rank) * sizes.cwiseInverse().asDiagonal();
    const Spectrum inner(transformed(whiten.transpose(), first));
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
    const Pencil pencil(common, cov);
    if (pencil.shares.size() == 0) continue;
    const Vector least = pencil.shares.min(1 - pencil.shares);
    common = dense::product(pencil.axes * least.asDiagonal(), plain, pencil.axes, transposed);
  }
  return common;
}

/// The same, but diagonal.
Vector common_diagonal(const std::vector<Matrix>& covs) {
  Vector least = covs[0].diagonal();
  for (const Matrix& cov : covs) least = least.cwiseMin(cov.diagonal());
  double share = 0.5;
  for (const Matrix& cov : covs) {
    const Pencil pencil(least.asDiagonal(), cov);
    if (pencil.shares.size() > 0) share = std::max(share, pencil.shares.maxCoeff());
  }
  return least * (1 - share) / share;
}

}  // namespace

Split::Split(const Parameters& given, bool rotate)
    : parameters(given),
      transitions(given),
      response(given),
      mixing(!response.shared() && response.filter().coupling != Coupling::separate),
      weigh(inverse_of_root(given.noise_root)),
      unweigh(given.noise_root),
      to_basis(response.basis()),
      from_basis(response.inverse_basis()) {
  const Index K = given.states, D = given.features, L = response.lags();
  for (const Matrix& own_root : given.cov_roots) {
    const Matrix root = response.to_basis(own_root);
    excess.push_back(dense::product(root, plain, root, transposed));
    if (!excess.back().allFinite()) refuse_scale();
  }

  common = Stack(1, D, 1);
  if (mixing || (response.shared() && rotate)) {
    tied = std::all_of(excess.begin(), excess.end(),
                       [&](const Matrix& cov) { return cov == excess[0]; });
    if (tied) excess.resize(1);
    const Spectrum spectrum(tied ? excess[0] : common_part(excess));
    const Matrix turn = spectrum.axes.transpose();
    common[0] = spectrum.values.cwiseMax(0);
    for (Matrix& cov : excess) cov = transformed(turn, cov);
    if (tied) excess.assign(K, common[0].col(0).asDiagonal());
    to_basis = dense::product(turn, plain, to_basis, plain);
    from_basis = dense::product(from_basis, plain, turn, transposed);
    weigh = dense::product(turn, plain, weigh, plain);
    unweigh = dense::product(unweigh, plain, turn, transposed);
  } else {
    common[0] = common_diagonal(excess);
  }

  taps = Stack(L, D, block_columns());
  for (Index l = 0; l < L; ++l) {
    Matrix seen = Matrix::Zero(D, D);
    add_response(given.response, l, from_basis, seen);
    if (mixing) {
      dense::add_product(1, weigh, plain, seen, plain, taps[l].leftCols(D));
    } else {
      taps[l] = weigh.cwiseProduct(seen.transpose()).rowwise().sum();
    }
  }

  means = Stack(1, D, K + 1);
  dense::add_product(1, to_basis, plain,
                     columns(given.means.data(), K, D).colwise() - response.centre(), plain,
                     means[0].leftCols(K));
  Matrix pooled = dense::product(means[0], plain, means[0], transposed);
  if (!pooled.allFinite()) refuse_scale();
  // The floor is far below the noise, and only keeps the spread's inverse finite.
  spread = Vector::Constant(D, 1e-12);
  for (Index k = 0; k < K; ++k) {
    excess[k].diagonal() -= common[0];
    pooled += excess[k];
    spread = spread.cwiseMax(excess[k].diagonal() + means[0].col(k).cwiseAbs2());
  }
  excess.push_back(pooled / K);

  // Symmetric roots keep w close to where it was when a swap changes its label.
  roots = Stack(K + 1, D, D);
  for (Index k = tied ? K : 0; k <= K; ++k) {
    check_interrupt();
    const Spectrum spectrum(excess[k]);
    const Matrix half = spectrum.axes * spectrum.values.cwiseMax(0).cwiseSqrt().asDiagonal();
    dense::add_product(1, half, plain, spectrum.axes, transposed, roots[k]);
    excess[k] = dense::product(half, plain, half, transposed);
  }
}

}  // namespace gaussprop::switching
