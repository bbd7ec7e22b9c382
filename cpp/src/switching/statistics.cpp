#include <map>

#include "base/checks.hpp"
#include "gaussprop/switching_statistics.hpp"
#include "platform/parallel.hpp"
#include "switching/accumulator.hpp"
#include "switching/evidence.hpp"
#include "switching/markov.hpp"
#include "switching/sampler.hpp"

namespace gaussprop {
namespace switching {
namespace {

constexpr Index kCount = SwitchingChains::kCount;
/// The parameters move little in an iteration, so chains that carry on need few sweeps. New chains
/// need more, and so does a score, which rests on their pair probabilities.
constexpr int kSweeps = 2, kFirstSweeps = 6, kScoringSweeps = 6;
/// The chains take a seed's substreams from zero up.
constexpr Index kNextStepStream = -1, kImputationStream = -2;

Paths labels(const SwitchingChains& state, Index frames) {
  return Eigen::Map<const Paths>(state.labels.data(), frames, state.labels.empty() ? 0 : kCount);
}

SwitchingStatistics e_step(const GibbsTables& tables, const Run& run, SwitchingChains& state,
                           ResponseLearning learning) {
  const Index T = run.y.shape[0], lanes = Chains::lanes();
  const bool cold_start = state.labels.empty();
  const CollapsedRun collapsed(tables, run);
  const Paths before = labels(state, T);
  Paths paths(T, kCount);
  StatisticsAccumulator accumulator(tables, learning, substream(state.seed, kImputationStream));
  for (Index first = 0; first < kCount; first += lanes) {
    Chains chains(collapsed, state.seed, first, before);
    for (int done = 0; done < (cold_start ? kFirstSweeps : kSweeps); ++done) chains.sweep();
    chains.draw_activity();
    chains.find_residual();
    chains.copy_labels(paths);
    for (Index lane = 0; lane < lanes; ++lane) {
      accumulator.add(paths.col(first + lane), chains.activity(lane), chains.residual(lane));
    }
  }
  state.labels.assign(paths.data(), paths.data() + paths.size());
  state.seed = substream(state.seed, kNextStepStream);
  return accumulator.finish();
}

double score(const GibbsTables& tables, const Run& run, const SwitchingChains& state) {
  const Decomposition& parts = tables.parts;
  if (parts.response.is_markov())
    return *forward_backward(parts.parameters, parts.transitions, run).evidence_bound;
  const CollapsedRun collapsed(tables, run);
  const Paths paths = labels(state, run.y.shape[0]).replicate(1, Sampler::kChains / kCount);
  Sampler sampler(collapsed, state.seed, paths, 1);
  sampler.advance(kScoringSweeps);
  // With tied covariances, a vector of paths costs no more than one.
  return estimate_evidence(collapsed, sampler, parts.tied ? kCount / 2 : 1, state.seed, 1);
}

void check(const SwitchingChains& chains, Index frames, Index states) {
  const auto labels = Eigen::Map<const Eigen::ArrayXi>(chains.labels.data(),
                                                       static_cast<Index>(chains.labels.size()));
  if (labels.size() == 0) return;
  if (labels.size() != kCount * frames || labels.minCoeff() < 0 || labels.maxCoeff() >= states) {
    refuse("chains must come from the same run and number of states");
  }
}

/// use(tables, i) for each run i, once all are checked.
template <class Use>
auto map_runs(const Parameters& parameters, bool rotate, const std::vector<Run>& runs,
              const std::vector<SwitchingChains>& chains, int threads, Use use) {
  if (chains.size() != runs.size()) refuse("chains must be as many as runs");
  threads = usable_threads(threads);

  // Runs of one length with the same missing frames share their tables.
  std::map<Observed, std::vector<Index>> by_pattern;
  bool cold_start = false;
  for (Index i = 0; i < static_cast<Index>(runs.size()); ++i) {
    parameters.check(runs[i], "[" + std::to_string(i) + "]");
    require_room_to_sample(parameters, runs[i].y.shape[0]);
    check(chains[i], runs[i].y.shape[0], parameters.states);
    by_pattern[find_observed(runs[i].y)].push_back(i);
    cold_start |= chains[i].labels.empty();
  }
  const std::vector<std::pair<Observed, std::vector<Index>>> sets(by_pattern.begin(),
                                                                  by_pattern.end());
  const bool by_set = static_cast<Index>(sets.size()) >= 2 * threads;

  const Decomposition parts(parameters, rotate);
  std::vector<std::invoke_result_t<Use, GibbsTables, Index>> results(runs.size());
  parallel_for(static_cast<Index>(sets.size()), by_set ? threads : 1, [&](Index set, int) {
    const std::vector<Index>& members = sets[set].second;
    const GibbsTables tables(parts, sets[set].first, cold_start, by_set ? 1 : threads);
    parallel_for(static_cast<Index>(members.size()), by_set ? 1 : threads,
                 [&](Index item, int) { results[members[item]] = use(tables, members[item]); });
  });
  return results;
}

}  // namespace
}  // namespace switching

std::vector<SwitchingStatistics> expect(const SwitchingParameters& given,
                                        const std::vector<Run>& runs,
                                        std::vector<SwitchingChains>& chains,
                                        ResponseLearning learning, int threads) {
  using namespace switching;
  return map_runs(Parameters(given), learning != ResponseLearning::per_feature, runs, chains,
                  threads, [&](const GibbsTables& tables, Index i) {
                    return e_step(tables, runs[i], chains[i], learning);
                  });
}

std::vector<double> rough_scores(const SwitchingParameters& given, const std::vector<Run>& runs,
                                 const std::vector<SwitchingChains>& chains, int threads) {
  using namespace switching;
  return map_runs(
      Parameters(given), true, runs, chains, threads,
      [&](const GibbsTables& tables, Index i) { return score(tables, runs[i], chains[i]); });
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
