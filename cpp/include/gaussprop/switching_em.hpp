#pragma once

#include <string>

#include "gaussprop/switching.hpp"

// The E-steps with which a switching model is fitted.
namespace gaussprop {

/// A Gaussian hidden Markov model of K states whose transitions vary in time.
struct HmmParameters {
  /// (K, D), and (K, D, D) positive definite.
  ArrayView means, covs;
  /// (M, K, K): tables of probabilities, from the row's state to the column's.
  ArrayView transitions;
};

/// T frames, of which N have an observation.
struct HmmSequence {
  /// (T,): the table that leads into each frame. The first frame follows state 0.
  std::vector<Index> tables;
  /// (N,): the frame of each observation.
  std::vector<Index> frames;
  /// (N, D), and (N,): the observations, and the power to which each one's likelihood is raised.
  ArrayView points, weights;
  /// (T,): each frame's state, or -1 where it is unknown. Empty if none is known.
  std::vector<Index> labels;
};

struct HmmStatistics {
  double log_likelihood = 0;
  /// (T, K), and the expected transitions under each table, (M, K, K).
  Array state_probs, pairs;
  /// By state, the weighted sums of 1, of point - mean and of its square: (K,), (K, D), (K, D, D).
  Array counts, deviations, squares;
};

/// The E-step of Baum and Welch, on the calling thread.
HmmStatistics hmm_statistics(const HmmParameters& parameters, const HmmSequence& sequence);

/// Draws paths of states from a run's posterior, by moving Markov chains on from `start`, which
/// holds a state for each frame. The result is (kDrawnPaths, T).
constexpr Index kDrawnPaths = 8;
std::vector<int> draw_paths(const SwitchingParameters& parameters, const Run& run,
                            const std::vector<Index>& start, Index sweeps, std::uint64_t seed);

/// Throws unless the run is valid for a model of these numbers of features and stimuli. Messages
/// call its parts `name` and "stimulus", each followed by `suffix`.
void check_run(const Run& run, Index features, Index stimuli, bool stimulus_may_be_unknown,
               const std::string& name, const std::string& suffix);

}  // namespace gaussprop
