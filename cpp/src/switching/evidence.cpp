#include "switching/evidence.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "switching/path_likelihood.hpp"

namespace gaussprop::switching {
namespace {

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

double estimate_evidence(const CollapsedRun& run, const Sampler& sampler, Index count,
                         std::uint64_t seed, int threads) {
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
  std::vector<Path> distinct;
  std::unique_copy(paths.begin(), paths.end(), std::back_inserter(distinct));
  std::vector<double> joints = path_log_likelihoods(run, distinct, threads);
  for (std::size_t i = 0; i < joints.size(); ++i)
    joints[i] += log_probability(run.problem().chain, distinct[i]);
  std::vector<double> ratios;
  for (const Path& path : paths) {
    const auto which = std::lower_bound(distinct.begin(), distinct.end(), path) - distinct.begin();
    ratios.push_back(joints[which] - log_probability(approximation.chain(), path));
  }
  // Where the noise is tiny, chains can stick at poor paths. No path is likelier than all together.
  return std::max(bridge(std::move(ratios)), *std::max_element(joints.begin(), joints.end()));
}

}  // namespace gaussprop::switching
