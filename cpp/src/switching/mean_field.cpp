#include "switching/mean_field.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/checks.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"
#include "switching/covariance.hpp"

namespace gaussprop::switching {
namespace {

/// The start's sweeps of deconvolution. The optima reached stop improving at about this number.
constexpr int kDeconvolvingSweeps = 16;

constexpr double kDefaultTolerance = 1e-6;
/// Shorter blocks would spend more on starting and on their edges than on their frames.
constexpr Index kShortestBlock = 32;
/// A block is too brief to hide the cost of a check.
constexpr Index kBlocksPerInterruptCheck = 8;
/// In multiplications: a frame's fixed cost, and the few microseconds that pay for a thread.
constexpr Index kFrameOverhead = 600, kWorkPerThread = 200'000;
/// A page of doubles between threads' scratch keeps each core's prefetcher out of the other's.
constexpr Index kScratchPadding = 512;

/// One, or a multiple of four, so that each parity splits evenly between two threads.
Index count_blocks(Index frames, Index lags) {
  return std::max<Index>(1, frames / (4 * std::max<Index>(lags, kShortestBlock)) * 4);
}

int count_threads(const Model& model, Index frames, Index blocks, int most) {
  const Index D = model.parameters.features, L = model.response.lags();
  const Index per_frame =
      kFrameOverhead + padded(D) * (model.response.shared() ? D + 3 * L : L * D);
  const Index worthwhile = std::min(blocks / 2, frames * per_frame / kWorkPerThread);
  return static_cast<int>(std::clamp<Index>(worthwhile, 1, most));
}

}  // namespace

MeanField::MeanField(const Model& model, const Run& run, int threads)
    : model_(model),
      kernels_(simd::kernels<simd::MeanField>()),
      frames_(run.y.shape[0]),
      features_(model.parameters.features),
      states_(model.parameters.states),
      blocks_(count_blocks(frames_, model.response.lags())),
      threads_(count_threads(model, frames_, blocks_, threads)),
      transitions_(model.transitions, run.stimulus, frames_),
      observed_(find_observed(run.y)) {
  allocate();
  assign_tables();
  start(run.y);
}

// Each thread keeps to one stretch of the run, which then stays in its cache.
template <class Body>
void MeanField::visit(Passes passes, const Body& body) {
  for (Index pass = 0; pass < passes; ++pass) {
    const Index count = (blocks_ - pass + passes - 1) / passes;
    parallel_for(threads_, threads_, [&](Index share, int) {
      for (Index i = count * share / threads_; i < count * (share + 1) / threads_; ++i) {
        if (i % kBlocksPerInterruptCheck == 0) check_interrupt();
        const Index block = pass + i * passes;
        body(block, frames_ * block / blocks_, frames_ * (block + 1) / blocks_,
             scratch_.data(share));
      }
    });
  }
}

void MeanField::allocate() {
  const Index by_feature = frames_ * padded(features_), by_state = frames_ * padded(states_);
  const Index size = 3 * by_feature + 2 * by_state + transitions_.size();
  require_memory(sizeof(double) * static_cast<double>(size + by_feature + by_state),
                 "inference on " + std::to_string(frames_) + " frames",
                 "split y into shorter runs");
  // One allocation, which the allocator keeps for the next call: fresh pages cost several sweeps.
  memory_ = Buffer(size);
  scratch_ = Stack(threads_, simd::sweep_scratch(features_, states_) + kScratchPadding, 1);
  modes_.resize(frames_);
  partial_.resize(blocks_);

  field_.filter = model_.response.filter();
  field_.inverse_std = model_.conditionals.inverse_std();
  field_.residual = memory_.data();
  field_.activity = field_.residual + by_feature;
  field_.observations = field_.activity + by_feature;
  field_.probs = field_.observations + by_feature;
  field_.distances = field_.probs + by_state;
  field_.modes = modes_.data();
  field_.chain = transitions_.fill(field_.distances + by_state, threads_);
}

void MeanField::assign_tables() {
  const Index T = frames_, L = model_.response.lags();
  tables_.resize(T);
  field_.conditionals = tables_.data();
  if (std::count(observed_.begin(), observed_.end(), 0) == 0) {
    for (Index t = 0; t < T; ++t) tables_[t] = model_.conditionals.data() + std::min(T - t, L) - 1;
    return;
  }
  const auto pattern = [&](Index t) {
    ObservedPattern own(L);
    std::copy_n(observed_.begin() + t, std::min(L, T - t), own.begin());
    return own;
  };
  // The full pattern sorts last.
  std::map<ObservedPattern, Index> numbers{{ObservedPattern(L, 1), 0}};
  for (Index t = 0; t < T; ++t) numbers[pattern(t)];
  std::vector<ObservedPattern> patterns;
  for (auto& [own, number] : numbers) {
    number = static_cast<Index>(patterns.size());
    patterns.push_back(own);
  }
  own_tables_.emplace(model_.parameters, model_.response, patterns);
  for (Index t = 0; t < T; ++t) tables_[t] = own_tables_->data() + numbers[pattern(t)];
  field_.observed = observed_.data();
}

// Single-frame updates can neither move a long stretch to another state nor cross a forbidden
// transition, so the start matters. Deconvolve under one Gaussian for all states, then take the
// most probable path given that activity. No such path uses a forbidden transition.
void MeanField::start(const ArrayView& y) {
  const Index D = features_, width = padded(D), slots = padded(states_);
  visit(kAll, [&](Index, Index first, Index last, double*) {
    for (double* array : {field_.residual, field_.activity, field_.observations}) {
      std::fill(array + first * width, array + last * width, 0.0);
    }
    model_.response.add_residual(columns(y.data + first * D, last - first, D), first,
                                 Stack::map(field_.residual + first * width, D, last - first));
  });
  for (int done = 0; done < kDeconvolvingSweeps; ++done) {
    visit(kEvenThenOdd, [&](Index, Index first, Index last, double* scratch) {
      kernels_.deconvolve(field_, first, last, scratch);
    });
  }
  visit(kAll, [&](Index, Index first, Index last, double* scratch) {
    kernels_.score_states(field_, first, last, scratch);
  });
  simd::kernels<simd::Markov>().best_path(field_.chain, field_.probs, field_.modes);
  std::fill_n(field_.probs, frames_ * slots, 0.0);
  for (Index t = 0; t < frames_; ++t) field_.probs[t * slots + modes_[t].state] = 1;
}

double MeanField::sweep() {
  visit(kEvenThenOdd, [&](Index block, Index first, Index last, double* scratch) {
    partial_[block] = kernels_.sweep(field_, first, last, scratch);
  });
  ++iterations_;
  return *std::max_element(partial_.begin(), partial_.end());
}

void MeanField::converge(const InferenceSettings& settings) {
  const double tol = settings.tol.value_or(kDefaultTolerance);
  while (!converged_ && iterations_ < settings.max_iter) converged_ = sweep() < tol;
}

void MeanField::sweep_and_record(Array& scores, Array& means) {
  const Index T = frames_, K = states_, D = features_;
  Stack padded_scores(1, K, T), padded_means(1, D, T * K);
  field_.scores = padded_scores.data();
  field_.means = padded_means.data();
  sweep();
  field_.scores = field_.means = nullptr;
  scores = Array({T, K});
  columns(scores) =
      (padded_scores[0].array() > simd::kImpossible).select(padded_scores[0], -INFINITY);
  means = Array({T, K, D});
  model_.response.from_basis(padded_means[0], Eigen::Map<Matrix>(means.data(), D, T * K));
}

Posterior MeanField::posterior() {
  const Index T = frames_, K = states_, D = features_;
  Posterior result{Array({T, K}), Array({T, D}), converged_, iterations_, {}, {}, {}, {}};
  for (const simd::Mode& mode : modes_) result.path.push_back(mode.state);
  visit(kAll, [&](Index block, Index first, Index last, double* scratch) {
    const Index count = last - first, at = first * padded(D);
    columns(result.state_probs).middleCols(first, count) =
        Stack::map(field_.probs + first * padded(K), K, count);
    model_.response.from_basis(Stack::map(field_.activity + at, D, count),
                               columns(result.activity_mean).middleCols(first, count));
    partial_[block] = kernels_.bound(field_, first, last, scratch) +
                      model_.response.log_density(
                          Stack::map(field_.residual + at, D, count),
                          std::count(observed_.begin() + first, observed_.begin() + last, 1));
  });
  const double bound = std::accumulate(partial_.begin(), partial_.end(), 0.0);
  if (!(bound > simd::kImpossible && bound < INFINITY)) refuse_distance();
  if (model_.parameters.noise_order() == 0) result.evidence_bound = bound;
  return result;
}

}  // namespace gaussprop::switching
