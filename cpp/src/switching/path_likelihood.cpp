#include "switching/path_likelihood.hpp"

#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"
#include "switching/covariance.hpp"

// Each way finds -2 log p(y | x), less the part that the noise alone gives.
namespace gaussprop::switching {
namespace {

using dense::plain;

/// By a Kalman filter on what the activity so far will add to the next L frames. Each state's
/// moments are a root of its covariance, with its mean as one more column.
double by_filter(const CollapsedRun& run, const std::vector<Matrix>& moments, const Path& path) {
  const simd::Collapsed& problem = run.problem();
  const Index T = problem.chain.frames, D = problem.features, L = problem.lags, rest = (L - 1) * D;
  const Index block = simd::padded(D) * run.sites().split().block_columns();
  Vector mean = Vector::Zero(L * D);
  Matrix cov = Matrix::Zero(L * D, L * D), seen(L * D, D + 1), factor(D, D), error(D, 1);
  double total = 0;
  for (Index t = 0; t < T; ++t) {
    check_interrupt();
    seen.setZero();
    for (Index l = 0; l < std::min(L, T - t); ++l) {
      const auto tap =
          Stack::map<const Matrix>(problem.taps[t + l] + l * block, D, problem.mixing ? D : 1);
      if (problem.mixing) {
        dense::add_product(1, tap, plain, moments[path[t]], plain, seen.middleRows(l * D, D));
      } else {
        seen.middleRows(l * D, D) = tap.col(0).asDiagonal() * moments[path[t]];
      }
    }
    mean += seen.col(D);
    dense::add_square(1, seen.leftCols(D), plain, cov);
    if (run.sites().observed()[t]) {
      factor = cov.topLeftCorner(D, D) + Matrix::Identity(D, D);
      if (!dense::cholesky(factor)) refuse_scale();
      error = run.data().col(t) - mean.head(D);
      dense::solve(factor, plain, error);
      total += 2 * factor.diagonal().array().log().sum() + error.squaredNorm();
      auto gain = cov.bottomLeftCorner(rest, D);
      dense::solve_right(factor, dense::transposed, gain);
      mean.tail(rest).noalias() += gain * error.col(0);
      dense::add_square(-1, gain, plain, cov.bottomRightCorner(rest, rest));
    }
    for (Index j = 0; j < rest; ++j) {
      mean[j] = mean[j + D];
      cov.col(j).segment(j, rest - j) = cov.col(j + D).tail(rest - j);
    }
    mean.tail(D).setZero();
    cov.bottomRows(D).setZero();
  }
  return total;
}

std::vector<double> by_filter(const CollapsedRun& run, const std::vector<Path>& paths,
                              int threads) {
  const Split& split = run.sites().split();
  const Index D = split.parameters.features;
  require_memory(
      sizeof(double) * std::pow(static_cast<double>(run.problem().lags * D), 2) * threads,
      "the score", "use fewer features or a shorter response");
  std::vector<Matrix> moments;
  for (Index k = 0; k < split.parameters.states; ++k) {
    Matrix& own = moments.emplace_back(D, D + 1);
    own << dense::product(split.to_basis, plain, split.parameters.cov_roots[k], plain),
        split.means[0].col(k);
  }
  std::vector<double> totals(paths.size());
  parallel_for(static_cast<Index>(paths.size()), threads,
               [&](Index i, int) { totals[i] = by_filter(run, moments, paths[i]); });
  return totals;
}

/// For tied covariances, from the sampler's own solve: the likeliest u is Sigma_0 f.
std::vector<double> by_bands(const CollapsedRun& run, const std::vector<Path>& paths) {
  const Index T = run.problem().chain.frames, count = static_cast<Index>(paths.size());
  const Index lanes = Chains::lanes();
  const double determinant = run.sites().bands().log_determinant();
  const Vector common = run.sites().split().common[0];
  Paths labels = Paths::Zero(T, count + lanes);
  for (Index i = 0; i < count; ++i)
    std::copy(paths[i].begin(), paths[i].end(), labels.col(i).begin());
  std::vector<double> totals;
  for (Index first = 0; first < count; first += lanes) {
    Chains chains(run, 0, first, labels);
    chains.find_residual();
    for (Index lane = 0; lane < std::min(lanes, count - first); ++lane) {
      totals.push_back(determinant + chains.residual(lane).squaredNorm() +
                       common.dot(chains.gradient(lane).rowwise().squaredNorm()));
    }
  }
  return totals;
}

}  // namespace

std::vector<double> path_log_likelihoods(const CollapsedRun& run, const std::vector<Path>& paths,
                                         int threads) {
  const Sites& sites = run.sites();
  const Split& split = sites.split();
  const auto seen = std::count(sites.observed().begin(), sites.observed().end(), true);
  const double of_noise =
      static_cast<double>(seen) * split.response.log_normaliser() +
      static_cast<double>(split.parameters.features) * sites.whitening().log_determinant();
  std::vector<double> totals = split.tied ? by_bands(run, paths) : by_filter(run, paths, threads);
  for (double& total : totals) total = of_noise - total / 2;
  return totals;
}

}  // namespace gaussprop::switching
