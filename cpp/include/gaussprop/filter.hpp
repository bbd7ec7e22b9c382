#pragma once

#include <memory>

#include "gaussprop/rollout.hpp"

// Assumed-density filtering with exact moments (Deisenroth, Huber and Hanebeck, 2009), and its
// Rauch-Tung-Striebel smoother (Deisenroth et al., 2012). A NaN in a measurement is missing.
namespace gaussprop {

struct StateSpace {
  /// From the state (E,) and the controls (U,) to the change of state.
  Piece transition;
  /// From the state to a measurement (M,).
  Piece observation;
  /// If false, the transition gives the next state rather than the change.
  bool differences = true;
  /// For both pieces.
  ModelError model_error = ModelError::persistent;
};

/// Estimates of the state after each of T steps.
struct StateEstimates {
  Array means;  ///< (T, E).
  Array covs;   ///< (T, E, E).
  double log_likelihood;
};

/// A filter that takes a step at a time. It has one owner.
class Filter {
 public:
  /// Starts at N(mean, cov). Throws std::invalid_argument if the arguments are not valid. With one
  /// thread, `step` starts no thread and takes no lock.
  Filter(const StateSpace& model, const ArrayView& mean, const ArrayView& cov, int threads = 1);
  Filter(Filter&&) noexcept;
  Filter& operator=(Filter&&) noexcept;
  ~Filter();

  /// Moves on under `control` (U,), and then takes in `measurement` (M,), if that is not null.
  /// Allocates nothing. A failure changes nothing.
  Status step(const double* measurement, const double* control) noexcept;

  /// As above, but checks the shapes too, and throws std::invalid_argument.
  void step(const ArrayView& measurement, const ArrayView& control);

  /// Starts again. Allocates nothing. A failure changes nothing.
  Status reset(const double* mean, const double* cov) noexcept;

  ArrayView mean() const noexcept;
  ArrayView cov() const noexcept;
  /// Of all measurements since the start.
  double log_likelihood() const noexcept;

 private:
  friend StateEstimates smooth_states(const StateSpace&, const ArrayView&, const ArrayView&,
                                      const ArrayView&, const ArrayView&);
  Filter(const StateSpace& model, const ArrayView& mean, const ArrayView& cov, int threads,
         Index smoothed_steps);

  struct State;
  std::unique_ptr<State> state_;
};

/// Row t of `measurements` (T, M) sees the state after the step under row t of `controls` (T, U).
/// Bad input throws std::invalid_argument.
StateEstimates filter_states(const StateSpace& model, const ArrayView& mean, const ArrayView& cov,
                             const ArrayView& measurements, const ArrayView& controls);

/// As filter_states, but each estimate is given all measurements.
StateEstimates smooth_states(const StateSpace& model, const ArrayView& mean, const ArrayView& cov,
                             const ArrayView& measurements, const ArrayView& controls);

}  // namespace gaussprop
