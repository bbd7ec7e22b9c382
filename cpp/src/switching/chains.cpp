#include "switching/chains.hpp"

#include <algorithm>

#include "platform/interrupt.hpp"
#include "switching/covariance.hpp"

namespace gaussprop::switching {
namespace {

/// Sweeps of w alone, to forget its draw from the prior: under the pooled state, and new labels.
constexpr int kDeconvolvingSweeps = 10, kBurnInSweeps = 2;
/// Roughly geometric, as visits of any length may have the wrong label.
constexpr Index kSwapLengths[] = {2, 2, 3,  3,  4,  4,  5,  6,
                                  7, 8, 10, 12, 14, 17, 22, simd::kLongestSwap};

}  // namespace

CollapsedRun::CollapsedRun(const GibbsTables& given, const Run& run, const double* log_initial)
    : tables(given),
      transitions(tables.parts.transitions, run.stimulus, run.y.shape[0]),
      log_transitions(transitions.size()),
      data(1, run.y.shape[1], run.y.shape[0]) {
  const Decomposition& parts = tables.parts;
  const Index T = run.y.shape[0], D = run.y.shape[1];
  dense::add_product(1, parts.whiten, plain,
                     tables.whitening.whiten(parts.response.centred(columns(run.y.data, T, D), 0)),
                     plain, data[0]);
  if (!(data[0].squaredNorm() < -simd::kImpossible)) refuse_distance();
  problem = {transitions.fill(log_transitions.data(), 1),
             D,
             tables.band.lags(),
             tables.band.bandwidth(),
             parts.mixing,
             parts.tied,
             parts.common.data(),
             parts.means.data(),
             parts.roots.data(),
             data.data(),
             tables.band.taps(),
             tables.band.eliminated().data(),
             tables.band.couplings().data(),
             tables.data()};
  if (log_initial) problem.chain.log_initial = log_initial;
}

Chains::Chains(const CollapsedRun& run, std::uint64_t seed, Index first, const Paths& paths)
    : problem_(run.problem),
      kernels_(simd::kernels<simd::Sampler>()),
      first_(first),
      count_(kernels_.lanes),
      generators_(simd::kGeneratorWords * count_),
      swap_random_(seed) {
  const Index T = problem_.chain.frames, K = problem_.chain.states, D = problem_.features;
  const Index field = T * padded(D) * count_;
  memory_ = Buffer(5 * field + (T + simd::sampler_scratch(D, K)) * count_, 0);
  double *const w = memory_.data(), *const labels_at = w + 5 * field;
  state_ = {labels_at,          w,
            w + field,          w + 2 * field,
            w + 3 * field,      w + 4 * field,
            generators_.data(), labels_at + T * count_};
  for (Index word = 0; word < simd::kGeneratorWords; ++word) {
    for (Index lane = 0; lane < count_; ++lane) {
      generators_[word * count_ + lane] =
          substream(seed, simd::kGeneratorWords * (first + lane) + word);
    }
  }

  if (paths.size() > 0) {
    labels() = paths.middleCols(first, count_).transpose().cast<double>();
  } else {
    labels().setConstant(static_cast<double>(K));
  }
  // Sweeps are slowest to move what the data say least about, and there the prior is right.
  kernels_.draw_prior(problem_, state_);
  refresh();
  if (paths.size() == 0) choose_labels();
  if (paths.size() > 0 && problem_.tied) return;
  for (int done = 0; done < kBurnInSweeps; ++done) update(true, {});
}

// Each chain deconvolves the run under the pooled state, and takes the best path given its own
// draw. The chains then start apart, and none on a forbidden transition.
void Chains::choose_labels() {
  const Index T = problem_.chain.frames, K = problem_.chain.states;
  for (int done = 1; done < kDeconvolvingSweeps; ++done) update(true, {});
  Buffer scores(T * K * count_);
  update(true, {nullptr, nullptr, scores.data()});
  std::vector<simd::Mode> path(T);
  for (Index lane = 0; lane < count_; ++lane) {
    Stack own(1, K, T, simd::kForbidden);
    own[0] = Field(scores.data() + lane, K, T, {K * count_, count_});
    simd::kernels<simd::Markov>().best_path(problem_.chain, own.data(), path.data());
    for (Index t = 0; t < T; ++t) labels()(lane, t) = path[t].state;
  }
}

void Chains::update(bool fixed_labels, const simd::Accumulators& sums) {
  for (Index t = 0, T = problem_.chain.frames; t < T; t += kFramesPerInterruptCheck) {
    check_interrupt();
    kernels_.sweep(problem_, state_, t, std::min(t + kFramesPerInterruptCheck, T), fixed_labels,
                   sums);
  }
}

void Chains::sweep(const simd::Accumulators& sums) {
  update(false, sums);
  const Index T = problem_.chain.frames, K = problem_.chain.states;
  if (K == 1) return;
  // With more states, fewer proposals touch a label that is present.
  const Index spacing = K < 4 ? 4 : K < 8 ? 2 : 1;
  for (Index t = 0; t < T;) {
    check_interrupt();
    swaps_.clear();
    for (const Index stop = std::min(t + kFramesPerInterruptCheck, T); t < stop; t += spacing) {
      const Index length = kSwapLengths[swap_random_.below(std::size(kSwapLengths))];
      const Index start = t + swap_random_.below(spacing) - length / 2,
                  first = swap_random_.below(K);
      const Index from = std::max<Index>(start, 0), to = std::min(start + length, T);
      const Index second = (first + 1 + swap_random_.below(K - 1)) % K;
      if (from < to) swaps_.push_back({from, to - from, first, second});
    }
    kernels_.swap(problem_, state_, swaps_.data(), static_cast<Index>(swaps_.size()));
  }
}

void Chains::copy_labels(Paths& paths) const {
  paths.middleCols(first_, count_) = labels().transpose().cast<int>();
}

Chains::Field Chains::of_lane(const double* values, Index lane) const {
  const Index D = problem_.features;
  return {values + lane, D, problem_.chain.frames, {padded(D) * count_, count_}};
}

}  // namespace gaussprop::switching
