#pragma once

#include <vector>

#include "switching/kernels/markov.hpp"
#include "switching/parameters.hpp"
#include "switching/stack.hpp"

namespace gaussprop::switching {

/// The logarithm of a probability, with simd::kForbidden for zero.
double log_or_forbid(double p);

/// The model of the hidden chain. A table is log P(i, j) of (S1), at `i * padded(K) + j`.
class Transitions {
 public:
  explicit Transitions(const Parameters& parameters);

  Index states() const { return states_; }
  Index stimuli() const { return weights_.cols(); }
  Index table_size() const { return states_ * padded(states_); }
  const double* log_initial() const { return log_initial_.data(); }

  /// Writes a table for each column of `stimulus`, which has S rows and may hold NaN.
  void tabulate(const dense::ConstRef& stimulus, double* tables) const;

 private:
  void tabulate_known(const dense::ConstRef& stimulus, double* tables) const;
  /// The average of the tables that the typical stimuli give in place of the NaN.
  void tabulate_unknown(const Vector& stimulus, double* table) const;

  Index states_;
  Stack log_initial_, logits_;
  /// A column for each stimulus, laid out as a table.
  Matrix weights_;
  /// A column for each typical stimulus.
  Matrix typical_;
};

/// log P_t for every frame of one run. Successive frames with the same stimulus share a table.
class TransitionTables {
 public:
  /// `stimulus` has been checked, and outlives this.
  TransitionTables(const Transitions& transitions, const ArrayView& stimulus, Index frames);

  /// The doubles that `fill` needs.
  Index size() const { return static_cast<Index>(changes_.size()) * transitions_.table_size(); }

  /// Tabulates into `memory`. The result points into it, and into this.
  simd::Chain fill(double* memory, int threads);

 private:
  const Transitions& transitions_;
  Eigen::Map<const Matrix> stimulus_;
  /// The frames at which a new table starts.
  std::vector<Index> changes_;
  std::vector<const double*> tables_;
};

}  // namespace gaussprop::switching
