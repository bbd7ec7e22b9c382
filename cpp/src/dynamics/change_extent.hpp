#pragma once

#include "gp/change_detector.hpp"
#include "linalg/dense.hpp"

namespace gaussprop::loops {

/// How far a change of the machine extends, which sets the length scales of the process that learns
/// it. A change is taken to be global until steps show that it is absent from a part of the range.
/// A correction that faded where the machine has merely not been would lure a planner there. Only
/// the constructor allocates.
class ChangeExtent {
 public:
  ChangeExtent() = default;
  /// `is_control` has an entry for each feature. All ranges start empty.
  ChangeExtent(std::vector<bool> is_control, Index outputs);

  /// Starts one feature's range from the values that the model was fitted to.
  void start_range(Index feature, Vector values);
  /// The middle of the range, or zero where that is empty.
  Vector centre() const { return 0.5 * (lowest_.col(0) + highest_.col(0)); }

  /// Widens the machine's range by the features of a sound step.
  void visit(const double* features) noexcept;
  /// An output has changed, and nothing is known yet of how far that extends.
  void start_change(Index output) noexcept;
  /// After `visit`: that step showed a change of this output.
  void mark(Index output) noexcept;

  /// The length scales that an output should have, or null if `present` are near enough to them.
  const Vector* lengthscales(Index output, const double* present) noexcept;

  void visit_state(const gp::StateVisitor& visit);

 private:
  /// The columns for the range that has been visited since an output changed, and for the part of
  /// that where the change showed.
  static Index visited(Index output) noexcept { return 1 + 2 * output; }
  static Index changed(Index output) noexcept { return 2 + 2 * output; }
  double width(Index feature, Index column) const noexcept;
  void widen(Index column) noexcept;

  std::vector<bool> is_control_;
  /// A column for each of the last three steps, newest first, and how many of those there have
  /// been.
  Matrix recent_;
  double count_ = 0;
  /// A column for the machine's range, and then two for each output.
  Matrix lowest_, highest_;
  Vector lengthscales_;
};

}  // namespace gaussprop::loops
