#pragma once

#include <cstdint>
#include <vector>

#include "switching/gibbs_tables.hpp"
#include "switching/random.hpp"

namespace gaussprop::switching {

/// The labels of several chains, a column for each.
using Paths = Eigen::MatrixXi;

/// One run in the sampler's terms.
struct CollapsedRun {
  /// `run` has been checked, and has the observed frames of `given`. Both outlive this, as does
  /// `log_initial`, which replaces the model's unless it is null.
  CollapsedRun(const GibbsTables& given, const Run& run, const double* log_initial = nullptr);

  const GibbsTables& tables;
  TransitionTables transitions;
  Buffer log_transitions;
  /// The innovations of the centred y, in the basis, with a column for each frame.
  Stack data;
  simd::CollapsedProblem problem;
};

/// As many of a run's Markov chains as one vector has lanes. A chain's draws follow from the seed
/// and its number, whichever others are beside it.
class Chains {
 public:
  /// One chain's values, in the basis, with a column for each frame.
  using Field = Eigen::Map<const Matrix, 0, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

  static Index lanes() { return simd::kernels<simd::Sampler>().lanes; }

  /// The chains from number `first`. They continue from those columns of `paths`, or start afresh
  /// if it is empty, which needs tables for a cold start.
  Chains(const CollapsedRun& run, std::uint64_t seed, Index first, const Paths& paths);

  /// A Gibbs update of every frame, then Metropolis swaps of labels.
  void sweep(const simd::Accumulators& sums = {});
  /// Sets `activity` to its mean given w, and removes the error that truncating A has left in f.
  void refresh() { kernels_.refresh(problem_, state_); }
  /// Sets `residual` from `activity`.
  void find_residual() { kernels_.find_residual(problem_, state_); }

  /// Writes these chains' columns.
  void copy_labels(Paths& paths) const;
  Field activity(Index lane) const { return of_lane(state_.activity, lane); }
  Field residual(Index lane) const { return of_lane(state_.residual, lane); }
  /// f of (S5), after `refresh`.
  Field gradient(Index lane) const { return of_lane(state_.f, lane); }

 private:
  Field of_lane(const double* values, Index lane) const;
  Eigen::Map<Matrix> labels() const { return {state_.labels, count_, problem_.chain.frames}; }
  void update(bool fixed_labels, const simd::Accumulators& sums);
  void choose_labels();

  const simd::CollapsedProblem& problem_;
  const simd::Sampler& kernels_;
  const Index first_, count_;
  Buffer memory_;
  std::vector<std::uint64_t> generators_;
  /// Proposes the same swaps to every chain of the run.
  Random swap_random_;
  std::vector<simd::Swap> swaps_;
  simd::ChainState state_;
};

}  // namespace gaussprop::switching
