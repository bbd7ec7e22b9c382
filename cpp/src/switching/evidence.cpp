#include "switching/evidence.hpp"

#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "base/interrupt.hpp"
#include "base/parallel.hpp"
#include "switching/covariance.hpp"
#include "switching/markov.hpp"

namespace gaussprop::switching {
namespace {

using dense::plain;

/// log p(y | x), by a Kalman filter on what the activity so far will add to the next L frames.
class PathLikelihood {
 public:
  PathLikelihood(const Split& split, const ArrayView& y) : D_(split.parameters.features) {
    const Parameters& parameters = split.parameters;
    const Index K = parameters.states, L = split.response.lags(), T = y.shape[0];
    require_memory(sizeof(double) * std::pow(static_cast<double>(L * D_), 2) * max_threads(),
                   "the score", "use fewer features or a shorter response");
    const auto through_response = [&](const Matrix& activity) {
      Matrix stacked = Matrix::Zero(L * D_, activity.cols());
      for (Index l = 0; l < L; ++l) {
        Matrix seen = Matrix::Zero(D_, activity.cols());
        add_response(parameters.response, l, activity, seen);
        dense::add_product(1, split.weigh, plain, seen, plain, stacked.middleRows(l * D_, D_));
      }
      return stacked;
    };
    means_ = through_response(columns(parameters.means.data(), K, D_).colwise() -
                              split.response.centre());
    for (const Matrix& root : parameters.cov_roots) roots_.push_back(through_response(root));
    data_ = dense::product(split.weigh, plain, split.response.centred(columns(y.data, T, D_), 0),
                           plain);
    observed_ = find_observed(y);
    log_normaliser_ = split.response.log_normaliser();
  }

  double operator()(const Path& path) const {
    const Index D = D_, size = means_.rows(), rest = size - D;
    Vector mean = Vector::Zero(size);
    Matrix cov = Matrix::Zero(size, size), factor(D, D), error(D, 1);
    double total = 0;
    for (Index t = 0; t < data_.cols(); ++t) {
      check_interrupt();
      mean += means_.col(path[t]);
      dense::add_square(1, roots_[path[t]], plain, cov);
      if (observed_[t]) {
        factor = cov.topLeftCorner(D, D) + Matrix::Identity(D, D);
        if (!dense::cholesky(factor)) refuse_scale();
        error = data_.col(t) - mean.head(D);
        dense::solve(factor, plain, error);
        total += log_normaliser_ - factor.diagonal().array().log().sum() - error.squaredNorm() / 2;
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

 private:
  Index D_;
  Matrix means_, data_;
  std::vector<Matrix> roots_;
  Observed observed_;
  double log_normaliser_;
};

/// Bennett's acceptance ratio, from log p(x, y) - log q(x) at equally many draws of p and of q: the
/// level at which the ratios' logistic weights sum to half their number.
double bridge(std::vector<double> ratios) {
  // A draw of p that q forbids is above any level.
  std::sort(ratios.begin(), ratios.end());
  const Index half = static_cast<Index>(ratios.size()) / 2;
  const double below = ratios[half - 1], above = ratios[half];
  if (above > -1e-30 * simd::kForbidden) return below;
  double low = below - 10, high = above + 10;
  for (int step = 0; step < 60; ++step) {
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

double estimate_evidence(const CollapsedRun& run, const ArrayView& y, const Sampler& sampler,
                         Index count, std::uint64_t seed, int threads) {
  const PairChain approximation(sampler.posterior());
  const Paths sampled = sampler.paths();
  Random random(seed);
  std::vector<Path> paths;
  for (Index i = 0; i < count; ++i) {
    paths.emplace_back(sampled.col(i).begin(), sampled.col(i).end());
    paths.push_back(approximation.draw(random));
  }
  // Where the states are clear, many paths are the same.
  std::sort(paths.begin(), paths.end());
  const auto repeats = [&](Index i) { return i > 0 && paths[i] == paths[i - 1]; };
  const PathLikelihood likelihood(run.sites().split(), y);
  std::vector<double> ratios(paths.size());
  parallel_for(2 * count, threads, [&](Index i, int) {
    if (repeats(i)) return;
    ratios[i] = likelihood(paths[i]) + log_probability(run.problem().chain, paths[i]) -
                log_probability(approximation.chain(), paths[i]);
  });
  for (Index i = 0; i < 2 * count; ++i) {
    if (repeats(i)) ratios[i] = ratios[i - 1];
  }
  return bridge(std::move(ratios));
}

}  // namespace gaussprop::switching
