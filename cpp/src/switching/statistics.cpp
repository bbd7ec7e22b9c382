#include <map>
#include <memory>

#include "base/parallel.hpp"
#include "gaussprop/status.hpp"
#include "gaussprop/switching_statistics.hpp"
#include "switching/covariance.hpp"
#include "switching/sampler.hpp"

namespace gaussprop {
namespace switching {
namespace {

using dense::plain;
using dense::transposed;

constexpr Index kCount = SwitchingChains::kCount;
/// Sweeps in a step, and in the first, whose chains have no past.
constexpr int kSweeps = 2, kFirstSweeps = 6;

/// Sums over the chains' draws, in the sampler's basis.
class Totals {
 public:
  Totals(const Sites& sites, ResponseLearning learning)
      : split_(sites.split()),
        observed_(sites.observed()),
        K_(split_.parameters.states),
        D_(split_.parameters.features),
        L_(split_.parameters.response.shape[0]),
        T_(static_cast<Index>(observed_.size())),
        learning_(learning != ResponseLearning::none),
        sums_{Array({K_}),
              Array({K_, D_}),
              Array({K_, D_, D_}),
              Array({K_}),
              Array({K_, K_}),
              Array({L_}),
              Array({L_, D_}),
              Array({D_, D_}),
              Array({learning_ ? D_ : 0, L_, L_}),
              Array({learning_ ? D_ : 0, L_})},
        sorted_(D_, T_) {}

  template <class Labels, class Field>
  void add(const Labels& x, const Field& z, const Field& residual) {
    std::vector<Index> ends(K_ + 1, 0);
    sums_.first[x[0]] += 1;
    for (Index t = 0; t < T_; ++t) {
      ++ends[x[t] + 1];
      if (t > 0) sums_.pairs[x[t - 1] * K_ + x[t]] += 1;
    }
    for (Index k = 0; k < K_; ++k) ends[k + 1] += ends[k];
    for (Index t = 0; t < T_; ++t) sorted_.col(ends[x[t]]++) = z.col(t) - split_.means[0].col(x[t]);
    for (Index k = 0, start = 0; k < K_; start = ends[k++]) {
      if (ends[k] == start) continue;
      const auto own = sorted_.middleCols(start, ends[k] - start);
      sums_.counts[k] += static_cast<double>(own.cols());
      columns(sums_.deviations).col(k) += own.rowwise().sum();
      dense::add_product(1, own, plain, own, transposed, square(sums_.squares, k));
    }

    noise_ = residual;
    dense::add_product(1, noise_, plain, noise_, transposed, square(sums_.noise_squares, 0));
    for (Index t = 0; t < T_; ++t) {
      sums_.frames[std::min(t, L_ - 1)] += observed_[t];
      columns(sums_.noise).col(std::min(t, L_ - 1)) += noise_.col(t);
    }
    if (learning_) add_lagged(z);
  }

  /// The averages, in the model's units.
  SwitchingStatistics finish() {
    columns(sums_.deviations) = split_.from_basis * columns(sums_.deviations);
    for (Index k = 0; k < K_; ++k) {
      square(sums_.squares, k) = transformed(split_.from_basis, square(sums_.squares, k));
    }
    columns(sums_.noise) = split_.unweigh * columns(sums_.noise);
    columns(sums_.noise_squares) = transformed(split_.unweigh, columns(sums_.noise_squares));
    for (Array* sum : {&sums_.counts, &sums_.deviations, &sums_.squares, &sums_.first, &sums_.pairs,
                       &sums_.frames, &sums_.noise, &sums_.noise_squares, &sums_.lagged_squares,
                       &sums_.lagged_noise}) {
      for (double& value : sum->values) value /= kCount;
    }
    return std::move(sums_);
  }

 private:
  static Eigen::Map<Matrix> square(Array& stack, Index i) {
    const Index side = stack.shape[1];
    return {stack.data() + i * side * side, side, side};
  }

  // Each diagonal of a a' is one running sum of products, less those of frames that are missing.
  template <class Field>
  void add_lagged(const Field& z) {
    const Vector scales = split_.weigh.cwiseProduct(split_.from_basis.transpose()).rowwise().sum();
    Matrix a = Matrix::Zero(D_, L_ + T_);
    a.rightCols(T_) = (scales.asDiagonal() * z).colwise() + split_.weigh * split_.response.centre();
    const auto lagged = [&](Index l) { return a.middleCols(L_ - l, T_); };
    std::vector<Index> missing;
    for (Index t = 0; t < T_; ++t) {
      if (!observed_[t]) missing.push_back(t);
    }
    Vector running(D_), seen(D_);
    for (Index gap = 0; gap < L_; ++gap) {
      Eigen::Map<Matrix>(sums_.lagged_noise.data(), L_, D_).row(gap) +=
          lagged(gap).cwiseProduct(noise_).rowwise().sum().transpose();
      running = lagged(0).cwiseProduct(lagged(gap)).rowwise().sum();
      for (Index l = 0; l + gap < L_; ++l) {
        const auto products = lagged(l).cwiseProduct(lagged(l + gap));
        seen = running;
        for (const Index t : missing) seen -= products.col(t);
        for (Index d = 0; d < D_; ++d) {
          auto sums = square(sums_.lagged_squares, d);
          sums(l + gap, l) = sums(l, l + gap) += seen[d];
        }
        running -= products.col(T_ - 1);
      }
    }
  }

  const Split& split_;
  const Observed& observed_;
  const Index K_, D_, L_, T_;
  const bool learning_;
  SwitchingStatistics sums_;
  Matrix sorted_, noise_;
};

SwitchingStatistics step(const Sites& sites, const Run& run, SwitchingChains& state,
                         ResponseLearning learning) {
  const Index T = run.y.shape[0], lanes = Chains::lanes();
  const bool cold = state.labels.empty();
  const CollapsedRun collapsed(sites, run);
  const Paths before = Eigen::Map<const Paths>(state.labels.data(), T, cold ? 0 : kCount);
  Paths paths(T, kCount);
  Totals totals(sites, learning);
  for (Index first = 0; first < kCount; first += lanes) {
    Chains chains(collapsed, state.seed, first, before);
    for (int done = 0; done < (cold ? kFirstSweeps : kSweeps); ++done) chains.sweep();
    chains.complete();
    chains.copy_labels(paths);
    for (Index lane = 0; lane < lanes; ++lane) {
      totals.add(paths.col(first + lane), chains.activity(lane), chains.residual(lane));
    }
  }
  state.labels.assign(paths.data(), paths.data() + paths.size());
  state.seed = substream(state.seed, -1);
  return totals.finish();
}

void check(const SwitchingChains& chains, Index frames, Index states) {
  const auto labels = Eigen::Map<const Eigen::ArrayXi>(chains.labels.data(),
                                                       static_cast<Index>(chains.labels.size()));
  if (labels.size() == 0) return;
  if (labels.size() != kCount * frames || labels.minCoeff() < 0 || labels.maxCoeff() >= states) {
    Status::invalid("chains must come from the same run and number of states").raise();
  }
}

}  // namespace
}  // namespace switching

std::vector<SwitchingStatistics> expect(const SwitchingParameters& given,
                                        const std::vector<Run>& runs,
                                        std::vector<SwitchingChains>& chains,
                                        ResponseLearning learning, int threads) {
  using namespace switching;
  const Parameters parameters(given);
  const Index count = static_cast<Index>(runs.size());
  if (chains.size() != runs.size()) Status::invalid("chains must be as many as runs").raise();
  threads = usable_threads(threads);

  // Runs of one length with the same missing frames share their tables.
  std::map<Observed, std::vector<Index>> alike;
  bool cold = false;
  for (Index i = 0; i < count; ++i) {
    parameters.check(runs[i], "[" + std::to_string(i) + "]");
    require_room_to_sample(parameters, runs[i].y.shape[0]);
    check(chains[i], runs[i].y.shape[0], parameters.states);
    alike[find_observed(runs[i].y)].push_back(i);
    cold |= chains[i].labels.empty();
  }
  const std::vector<std::pair<Observed, std::vector<Index>>> sets(alike.begin(), alike.end());
  const bool by_set = static_cast<Index>(sets.size()) >= 2 * threads;

  const Split split(parameters, learning != ResponseLearning::per_feature);
  std::vector<SwitchingStatistics> statistics(runs.size());
  parallel_for(static_cast<Index>(sets.size()), by_set ? threads : 1, [&](Index set, int) {
    const std::vector<Index>& members = sets[set].second;
    const Sites sites(split, sets[set].first, cold, by_set ? 1 : threads);
    parallel_for(static_cast<Index>(members.size()), by_set ? 1 : threads, [&](Index item, int) {
      const Index i = members[item];
      statistics[i] = step(sites, runs[i], chains[i], learning);
    });
  });
  return statistics;
}

void check_runs(const std::vector<Run>& runs, Index features, Index stimuli, const char* name) {
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const std::string suffix = "[" + std::to_string(i) + "]";
    switching::check_frames(name + suffix, runs[i].y, features);
    switching::check_stimulus("stimulus" + suffix, runs[i].stimulus, runs[i].y.shape[0], stimuli,
                              true);
  }
}

}  // namespace gaussprop
