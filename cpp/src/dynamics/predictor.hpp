#pragma once

#include "dynamics/kernels/predictor.hpp"
#include "gaussprop/identification.hpp"
#include "linalg/dense.hpp"

// An identified model, laid out for its kernels and run over logs. Numbers in brackets are
// equations of docs/identification-mathematics.md.
namespace gaussprop::identification {

using RowMap = Eigen::Map<RowMatrix>;
using ConstRowMap = Eigen::Map<const RowMatrix>;

inline ConstRowMap as_matrix(const ArrayView& array) {
  return {array.data, array.shape[0], array.shape[1]};
}
Array as_array(const Eigen::Ref<const RowMatrix>& matrix);

/// Throws unless the model's arrays fit each other and the logs.
void check(const Model& model, const Logs& logs);

/// The held-out block of a row, and the first row of a block.
inline Index fold_of(Index row, Index rows, Index folds) { return row * folds / rows; }
inline Index fold_start(Index fold, Index rows, Index folds) {
  return (fold * rows + folds - 1) / folds;
}

/// The filter's state, in the kernels' layout. The covariance or sensitivity may be empty.
struct State {
  Vector mean;
  RowMatrix cov, sensitivity;
};

/// What the filter found at each of some rows. It is indexed from row 0 of the tape.
struct Tape {
  Tape(const simd::PredictorModel& sizes, Index rows, bool with_slopes);
  /// Twice the negative log likelihood of the first `count` rows, less a constant.
  double deviance(Index count) const;

  RowMatrix errors, variances, gains, slopes;
};

/// The sums of the disturbance smoother, as in simd::SmootherState.
struct Scores {
  explicit Scores(const simd::PredictorModel& sizes);

  Vector score, noise_squares, noise_information;
  RowMatrix information, process_squares, process_information;
};

/// One thread's means of running a model, which must outlive it, as must the logs.
class Predictor {
 public:
  /// Jacobians are found for this many rows at a time, which stay in the cache.
  static constexpr Index kBlockRows = 96;

  Predictor(const Model& model, const Logs& logs, double forgetting = 1);
  Predictor(const Predictor&) = delete;

  const simd::PredictorModel& sizes() const { return packed_; }
  void set_parameters(const double* parameters);
  /// Reads the noise again from the model.
  void update_noise();

  /// The state at the start of a log, around `mean` (n,).
  State start(const Vector& mean, bool with_sensitivity) const;

  /// The likeliest start of the rows [first, end), as judged from the earliest of them.
  Vector find_start(Index first, Index end);
  /// Moves `mean` to its smoothed estimate, so that the filter is linearised near the truth.
  void refine_start(Index first, Index end, Vector& mean);

  /// `count` rows of the logs from `first`, with no room for results.
  simd::PredictorRows rows(Index first, Index count) const;
  /// The same, with their results going to the tape from its row `at`.
  simd::PredictorRows rows(Index first, Index count, Tape& tape, Index at) const;

  void filter(State& state, const simd::PredictorRows& rows);
  /// Adds one log's rows to the sums, and leaves the score and information of its start.
  void smooth(const simd::PredictorRows& rows, Scores& scores);

 private:
  struct Map {
    RowMatrix weights, projection, centres, whitening;
  };
  static simd::FeatureMap lay_out(Map& map, const Array& centres, Index rows, Index features,
                                  Index first_parameter);
  static simd::PredictorModel lay_out(const Model& model, Index controls, Map& transition,
                                      Map& observation);

  const Model& model_;
  const Logs& logs_;
  const simd::Predictor& kernels_ = simd::kernels<simd::Predictor>();
  Map transition_, observation_;
  simd::PredictorModel packed_;
  RowMatrix process_cov_;
  Vector scratch_;
  Tape start_tape_;
};

/// Moves the model's noise by one step of (10), from its tape of all the logs' rows.
void update_noise(Model& model, const Logs& logs, Predictor& predictor, Tape& tape);

/// The least variance of a measurement's noise, in units of the output's variance. The filter's
/// covariance, which starts near one, keeps four digits at this size.
constexpr double kLeastNoise = 1e-12;

}  // namespace gaussprop::identification
