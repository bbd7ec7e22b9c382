#pragma once

#include "gp/change_detector.hpp"
#include "linalg/dense.hpp"

namespace gaussprop::loops {

/// How far a change of the machine extends, which sets the length scales of the process that learns
/// it. A change that is seen in only a part of the machine's range is confined to that, so the
/// model stays as it was elsewhere. Only the constructor allocates.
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
  void mark(Index output) noexcept { widen(1 + output); }

  /// The length scales that an output should have, or null if `present` are near enough to them.
  const Vector* lengthscales(Index output, const double* present) noexcept;

  void visit_state(const gp::StateVisitor& visit);

 private:
  void widen(Index column) noexcept;

  std::vector<bool> is_control_;
  /// A column for each of the last three steps, newest first, and how many of those there have
  /// been.
  Matrix recent_;
  double count_ = 0;
  /// A column for the machine's range, and then one for that of each output's change.
  Matrix lowest_, highest_;
  /// For each output, the steps for which its change still counts as global.
  Vector global_steps_, lengthscales_;
};

}  // namespace gaussprop::loops
