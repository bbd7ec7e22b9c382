#include "switching/sampler.hpp"

#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "platform/parallel.hpp"
#include "switching/covariance.hpp"
#include "switching/markov.hpp"

namespace gaussprop::switching {
namespace {

/// Recomputing f takes two passes over the run, and its error grows little in this many sweeps.
constexpr Index kSweepsPerRefresh = 4;
/// Agreement counts only after this many sweeps, and this many updates of a frame in each chain:
/// the error is an average over frames, and a short run has few to average.
constexpr Index kFewestSweeps = 60, kFewestUpdates = 30'000;
/// In updates of a frame: enough for the activity's averages to settle.
constexpr Index kLongStage = 4 * kFewestUpdates;
/// The root of 3: two stages then span the last two thirds of the sweeps.
constexpr double kGrowth = 1.73;
/// A shorter last stage would leave the averages few sweeps, so it joins the one before.
constexpr double kLeastGrowth = 1.2;

}  // namespace

void require_room_to_sample(const Parameters& parameters, Index frames) {
  const double K = static_cast<double>(parameters.states), chains = Sampler::kChains;
  const double groups = chains / static_cast<double>(Chains::lanes());
  const double per_frame =
      chains * (6.0 * padded(parameters.features) + 3 * K) + (2 * groups + 2) * K * K;
  require_memory(sizeof(double) * per_frame * static_cast<double>(frames),
                 "the posterior of " + counted(frames, "frame"), "split y into shorter runs");
}

Sampler::Sampler(const CollapsedRun& run, std::uint64_t seed, const Paths& paths, int threads)
    : run_(run),
      frames_(run.problem.chain.frames),
      states_(run.problem.chain.states),
      features_(run.problem.features),
      lanes_(Chains::lanes()),
      threads_(threads),
      groups_(kChains / lanes_) {
  parallel_for(kChains / lanes_, threads_, [&](Index i, int) {
    groups_[i].reset(new Group{Chains(run, seed, i * lanes_, paths), {}, {}});
  });
}

void Sampler::converge(Index max_iter, double tol) {
  Index target = std::min(max_iter, std::max(kFewestSweeps, kFewestUpdates / frames_));
  if (target >= 3) advance(target / 3);
  while (true) {
    advance(target);
    converged_ = sweeps_ >= kFewestSweeps && standard_error() < tol;
    if (converged_ || sweeps_ == max_iter) return;
    const double next = kGrowth * static_cast<double>(target);
    target =
        kLeastGrowth * next < static_cast<double>(max_iter) ? static_cast<Index>(next) : max_iter;
  }
}

void Sampler::advance(Index total) {
  parallel_for(kChains / lanes_, threads_, [&](Index i, int) { advance(*groups_[i], total); });
  sweeps_ = total;
  ++stages_;
}

void Sampler::advance(Group& group, Index total) const {
  const Index T = frames_, K = states_;
  const auto zeros = [&] {
    return Sums{Buffer(T * K * lanes_, 0), Buffer(T * K * K, 0), Matrix::Zero(features_, T),
                Matrix::Zero(features_, T)};
  };
  group.before = stages_ < 2 ? zeros() : std::move(group.now);
  Sums& sums = group.now = zeros();
  const Matrix& from_basis = run_.tables.parts.from_basis;
  // The activity needs fewer draws than the labels, so a long stage takes it less often.
  const Index sweeps_per_draw = kSweepsPerRefresh * (1 + (total - sweeps_) * T / kLongStage);
  for (Index left = total - sweeps_ - 1; left >= 0; --left) {
    group.chains.sweep({sums.probs.data(), sums.pairs.data(), nullptr});
    ++sums.sweeps;
    if (left % kSweepsPerRefresh != 0) continue;
    group.chains.refresh();
    if (left % sweeps_per_draw != 0) continue;
    ++sums.refreshes;
    for (Index lane = 0; lane < lanes_; ++lane) {
      const Matrix activity = dense::product(from_basis, plain, group.chains.activity(lane), plain);
      sums.activity += activity;
      sums.squares += activity.cwiseAbs2();
    }
  }
}

Matrix Sampler::chain_probs(Index chain) const {
  const Group& group = *groups_[chain / lanes_];
  const auto of = [&](const Sums& sums) {
    return columns(sums.probs.data(), frames_ * states_, lanes_).row(chain % lanes_);
  };
  const double sweeps = static_cast<double>(group.now.sweeps + group.before.sweeps);
  return ((of(group.now) + of(group.before)) / sweeps).reshaped(states_, frames_);
}

Matrix Sampler::state_probs() const {
  Matrix total = chain_probs(0);
  for (Index chain = 1; chain < kChains; ++chain) total += chain_probs(chain);
  return total / kChains;
}

// The root mean square over frames, from the spread between chains.
double Sampler::standard_error() const {
  const Matrix mean = state_probs();
  double squares = 0;
  for (Index chain = 0; chain < kChains; ++chain) {
    squares += (chain_probs(chain) - mean).squaredNorm();
  }
  // Probability that one state gains, another loses: the half counts it once.
  return std::sqrt(0.5 * squares / static_cast<double>(frames_ * kChains * (kChains - 1)));
}

Paths Sampler::paths() const {
  Paths paths(frames_, kChains);
  for (const auto& group : groups_) group->chains.copy_labels(paths);
  return paths;
}

Posterior Sampler::posterior() const {
  const Index T = frames_, K = states_;
  Posterior result;
  result.state_probs = Array({T, K});
  columns(result.state_probs) = state_probs();
  result.pair_probs = Array({T - 1, K, K});
  Eigen::Map<Matrix> pairs(result.pair_probs.data(), K * K, T - 1);
  const Group& any = *groups_[0];
  for (const auto& group : groups_) {
    for (const Sums* sums : {&group->now, &group->before}) {
      pairs += columns(sums->pairs.data(), T, K * K).rightCols(T - 1);
    }
  }
  pairs /= static_cast<double>(kChains * (any.now.sweeps + any.before.sweeps));
  result.path = MarkovApproximation(result).best_path();
  add_activity(result);
  result.converged = converged_;
  result.iterations = sweeps_;
  return result;
}

// The variance of E[z | w, y], plus that of u given w, which is Sigma_0 - Sigma_0 A_tt Sigma_0.
void Sampler::add_activity(Posterior& posterior) const {
  const Index T = frames_, D = features_;
  posterior.activity_mean = posterior.activity_var = Array({T, D});
  auto mean = columns(posterior.activity_mean), variance = columns(posterior.activity_var);
  const Group& any = *groups_[0];
  const double draws = static_cast<double>(kChains * (any.now.refreshes + any.before.refreshes));
  for (const auto& group : groups_) {
    mean += (group->now.activity + group->before.activity) / draws;
    variance += (group->now.squares + group->before.squares) / draws;
  }
  variance -= mean.cwiseAbs2();

  const Decomposition& parts = run_.tables.parts;
  const BandedPrecision& band = run_.tables.band;
  const Matrix gain = parts.from_basis * parts.common[0].col(0).asDiagonal();
  const Matrix squared_gain = gain.cwiseAbs2();
  const Vector prior = gain.cwiseProduct(parts.from_basis).rowwise().sum();
  Vector explained;
  for (Index t = 0; t < T; ++t) {
    if (t == 0 || band.couplings()[t] != band.couplings()[t - 1]) {
      const Matrix a = band.precision(t);
      explained = parts.mixing ? Vector(transformed(gain, a).diagonal()) : squared_gain * a.col(0);
    }
    variance.col(t) = (variance.col(t) + prior - explained).cwiseMax(0);
  }
  mean.colwise() += parts.response.centre();
}

}  // namespace gaussprop::switching
