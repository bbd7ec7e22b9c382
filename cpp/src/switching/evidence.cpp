#include "switching/evidence.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/checks.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"
#include "switching/covariance.hpp"
#include "switching/markov.hpp"

namespace gaussprop::switching {
namespace {

/// -2 log p(y | x), less the noise's normaliser, by a Kalman filter on what the activity so far
/// will add to the next L frames. A state's moments are a root of its covariance, then its mean.
double by_filter(const CollapsedRun& run, const std::vector<Matrix>& moments, const Path& path) {
  const simd::CollapsedProblem& problem = run.problem;
  const Index T = problem.chain.frames, D = problem.features, L = problem.lags, rest = (L - 1) * D;
  const Index block = padded(D) * run.tables.parts.block_columns();
  Vector mean = Vector::Zero(L * D);
  Matrix cov = Matrix::Zero(L * D, L * D), seen(L * D, D + 1), error(D, 1);
  double total = 0;
  for (Index t = 0; t < T; ++t) {
    check_interrupt();
    seen.setZero();
    for (Index l = 0; l < std::min(L, T - t); ++l) {
      const auto tap = Stack::map(problem.taps[t + l] + l * block, D, problem.mixing ? D : 1);
      if (problem.mixing) {
        dense::add_product(1, tap, plain, moments[path[t]], plain, seen.middleRows(l * D, D));
      } else {
        seen.middleRows(l * D, D) = tap.col(0).asDiagonal() * moments[path[t]];
      }
    }
    mean += seen.col(D);
    dense::add_square(1, seen.leftCols(D), plain, cov);
    if (run.tables.observed[t]) {
      const Matrix factor = cholesky_factor(cov.topLeftCorner(D, D) + Matrix::Identity(D, D));
      error = run.data[0].col(t) - mean.head(D);
      dense::solve(factor, plain, error);
      total += 2 * factor.diagonal().array().log().sum() + error.squaredNorm();
      auto gain = cov.bottomLeftCorner(rest, D);
      dense::solve_right(factor, transposed, gain);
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
  const Decomposition& parts = run.tables.parts;
  const Index D = parts.parameters.features;
  require_memory(sizeof(double) * std::pow(static_cast<double>(run.problem.lags * D), 2) * threads,
                 "the score", "use fewer features or a shorter response");
  std::vector<Matrix> moments;
  for (Index k = 0; k < parts.parameters.states; ++k) {
    Matrix& own = moments.emplace_back(D, D + 1);
    own << dense::product(parts.to_basis, plain, parts.parameters.cov_roots[k], plain),
        parts.means[0].col(k);
  }
  std::vector<double> totals(paths.size());
  parallel_for(static_cast<Index>(paths.size()), threads,
               [&](Index i, int) { totals[i] = by_filter(run, moments, paths[i]); });
  return totals;
}

/// The same for tied covariances, from the sampler's own solve: the likeliest u is Sigma_0 f.
std::vector<double> by_elimination(const CollapsedRun& run, const std::vector<Path>& paths) {
  const Index T = run.problem.chain.frames, count = static_cast<Index>(paths.size());
  const Index lanes = Chains::lanes();
  const double determinant = run.tables.band.log_determinant();
  const Vector common = run.tables.parts.common[0];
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

/// log p(y | x), exactly, for each path x of states.
std::vector<double> path_log_likelihoods(const CollapsedRun& run, const std::vector<Path>& paths,
                                         int threads) {
  const GibbsTables& tables = run.tables;
  const Decomposition& parts = tables.parts;
  const auto seen = std::count(tables.observed.begin(), tables.observed.end(), true);
  const double of_noise =
      static_cast<double>(seen) * parts.response.log_normaliser() +
      static_cast<double>(parts.parameters.features) * tables.whitening.log_determinant();
  std::vector<double> totals =
      parts.tied ? by_elimination(run, paths) : by_filter(run, paths, threads);
  for (double& total : totals) total = of_noise - total / 2;
  return totals;
}

/// Bennett's acceptance ratio (S11), from log p(x, y) - log q(x) at equally many draws of p and of
/// q: the level at which the ratios' logistic weights sum to half their number.
double bridge_estimate(std::vector<double> ratios) {
  // A draw of p that q forbids is above any level.
  std::sort(ratios.begin(), ratios.end());
  const Index half = static_cast<Index>(ratios.size()) / 2;
  const double below = ratios[half - 1], above = ratios[half];
  if (above > -simd::kImpossible) return below;
  // The margin brackets the root for up to e^10 draws, and the bisections use all 53 bits.
  constexpr int kMargin = 10, kBisections = 60;
  double low = below - kMargin, high = above + kMargin;
  for (int step = 0; step < kBisections; ++step) {
    const double level = (low + high) / 2;
    // Each half's distance from its limit, so that a wide gap does not round to a tie.
    double excess = 0;
    for (Index i = 0; i < half; ++i) {
      excess +=
          1 / (1 + std::exp(level - ratios[i])) - 1 / (1 + std::exp(ratios[half + i] - level));
    }
    if (excess == 0) return level;
    (excess > 0 ? low : high) = level;
  }
  return low;
}

}  // namespace

double estimate_evidence(const CollapsedRun& run, const Sampler& sampler, Index count,
                         std::uint64_t seed, int threads) {
  const MarkovApproximation approximation(sampler.posterior());
  const Paths sampled = sampler.paths();
  Random random(seed);
  std::vector<Path> paths;
  for (Index i = 0; i < count; ++i) {
    paths.emplace_back(sampled.col(i).begin(), sampled.col(i).end());
    paths.push_back(approximation.draw(random));
  }
  // Where the states are clear, many paths are the same.
  std::sort(paths.begin(), paths.end());
  std::vector<Path> distinct;
  std::unique_copy(paths.begin(), paths.end(), std::back_inserter(distinct));
  std::vector<double> joints = path_log_likelihoods(run, distinct, threads);
  for (std::size_t i = 0; i < joints.size(); ++i)
    joints[i] += log_probability(run.problem.chain, distinct[i]);
  std::vector<double> ratios;
  for (const Path& path : paths) {
    const auto which = std::lower_bound(distinct.begin(), distinct.end(), path) - distinct.begin();
    ratios.push_back(joints[which] - log_probability(approximation.chain(), path));
  }
  // Where the noise is tiny, chains can stick at poor paths. No path is likelier than all together.
  return std::max(bridge_estimate(std::move(ratios)),
                  *std::max_element(joints.begin(), joints.end()));
}

}  // namespace gaussprop::switching
