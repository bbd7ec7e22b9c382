#pragma once

#include "simd/dispatch.hpp"

// The switching model's Markov chain of states. All its kernels use the symbols and equations (S1,
// ...) of docs/switching-mathematics.md. Every vector, and every column of a column-major matrix,
// is padded to a multiple of kPanel: with kForbidden if it holds logarithms of probabilities, and
// otherwise with zeros.
namespace gaussprop::simd {

/// Stands for log 0. It is finite, so that a probability of zero cancels it.
constexpr double kForbidden = -1e300;
/// A log probability below this holds some share of kForbidden, or has all but overflowed.
constexpr double kImpossible = 1e-30 * kForbidden;

/// A state whose log probability is this far below the best is lost in rounding: exp(-40) < 2^-57.
constexpr double kNegligibleState = 40;

/// The hidden chain of one run.
struct Chain {
  Index frames, states;
  const double* log_initial;
  /// For each frame but the first, K vectors: vector i is log P_t(i, .) of (S1).
  const double* const* log_transitions;
};

/// The most probable state of a frame, and whether every other has probability zero.
struct Mode {
  int state;
  bool certain;
};

struct Markov {
  /// Viterbi's most probable path. Overwrites the log likelihoods, a vector for each frame.
  void (*best_path)(const Chain&, double* log_likelihoods, Mode* path);
  /// Turns `count` vectors of logits into log probabilities. False if any has overflowed.
  bool (*log_softmax)(double* logits, Index count, Index states);
};

}  // namespace gaussprop::simd
