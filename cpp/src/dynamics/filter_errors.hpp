#pragma once

#include "dynamics/persistence.hpp"
#include "gaussprop/filter.hpp"

namespace gaussprop::loops {

/// The persistent errors of a filter's two pieces, as in Schmidt's (1966) consider filter: their
/// covariance with the estimate's error is carried along, and they are not estimated themselves.
///
/// The equations are (F2) to (F4) of docs/dynamics-mathematics.md. A step changes nothing until
/// `advance`. Only the constructor and the smoother's calls allocate.
class FilterErrors {
 public:
  /// The arguments must outlive this. `smoothed_steps` is zero unless `smooth` is to follow.
  FilterErrors(const Step& transition, const Piece& observation, pieces::Evaluator& observer,
               const pieces::Mode& mode, ModelError model_error, Index smoothed_steps);

  void clear() noexcept;

  /// After the forward pass of the transition from `state`, or of the observation of `state`:
  /// corrects its covariance on the tape and the part that is unexplained, and finds its slope.
  Status predict(const double* state, const double* in, double* tape, double* unexplained) noexcept;
  Status observe(const double* state, double* tape, double* unexplained) noexcept;

  /// The slopes of (F2), which include the regression of the errors on the state.
  const double* transition_slope() const noexcept { return transition_.slope.data(); }
  const double* observation_slope() const noexcept { return observation_.slope.data(); }

  /// Ends a step with that `gain`, and this covariance of the new state.
  void advance(const double* cov) noexcept;

  /// For a smoother, after each step: keeps what it needs, with how far the measurement moved the
  /// state.
  void record(const Vector& shift);

  /// After the last: turns the filter's estimates into the smoother's.
  void smooth(StateEstimates& estimates);

  /// (M, E).
  RowMatrix gain;

 private:
  /// A piece at one step: its slopes by the state and by each error, and the covariance of all that
  /// the first does not account for.
  struct Linearisation {
    RowMatrix slope, effect, unexplained;
  };

  struct Record {
    Linearisation transition, observation;
    RowMatrix gain;
    Row shift;
  };

  /// One of the two pieces.
  struct Part {
    Part(const Piece& piece, pieces::Evaluator& evaluator, const pieces::Mode& mode,
         ModelError model_error, const Persistence::Settings& settings);

    std::optional<Persistence> errors;
    Linearisation own;
    /// That of (F2).
    RowMatrix slope;
    /// A row for each error: its covariance with the state, and then its weights in the new one.
    RowMatrix rows;
    /// A row for each output: its covariance with the whitened state by way of the errors.
    Matrix regression;
  };

  Status linearise(Part& part, const double* state, const double* in, double* tape,
                   double* unexplained) noexcept;

  Index E_;
  Part transition_, observation_;
  bool observed_ = false;
  Matrix factor_;
  RowMatrix kept_, map_;
  std::vector<Record> records_;
};

}  // namespace gaussprop::loops
