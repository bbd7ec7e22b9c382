#pragma once

#include <array>
#include <functional>

#include "gaussprop/array.hpp"

// How online models tell a glitch from a change of the function that they learn.
namespace gaussprop::gp {

/// Is shown each run of numbers in a learner's state, to save it or to write over it. Runs of one
/// name make up one array of the file.
using StateVisitor = std::function<void(const char* name, double* values, Index count)>;

/// What a prediction of one target missed by.
struct PredictionError {
  double value;
  /// The two parts of its variance.
  double noise, model_variance;

  double variance() const noexcept { return noise + model_variance; }
  /// Whether it is too large to learn from before other errors bear it out.
  bool is_outlier() const noexcept;
};

/// Page's (1954) cumulative sums, which detect that the errors of one output have a lasting bias.
/// No one error can raise an alarm, however large it is.
class ChangeDetector {
 public:
  /// True if this error completes the evidence for a change. The sums then start again.
  bool update(const PredictionError& error) noexcept;

  void visit_state(const StateVisitor& visit) { visit("cumulative_sums", sums_.data(), kSums); }

 private:
  /// For each of two sizes of bias, one sum upwards and one downwards.
  static constexpr Index kSums = 4;
  std::array<double, kSums> sums_{};
};

}  // namespace gaussprop::gp
