#pragma once

#include <optional>

#include "gp/change_detector.hpp"
#include "gp/model.hpp"

namespace gaussprop::gp {

/// Watches the errors of an exact online model for a change of its function.
///
/// Points may come in any order, and a change may be confined to a region that few of them visit.
/// So besides a ChangeDetector for each output, it remembers the last outliers, which can bear each
/// other out. Only the constructor allocates.
class Screening {
 public:
  struct Change {
    Index output;
    /// False if the output is known to be changing, but this error alone may still be a glitch.
    bool confirmed;
  };

  /// The model must outlive this.
  explicit Screening(const Model& model);

  /// Takes the `errors` (E,) at an input, with signal_std = 1. Gives an output that they show to
  /// have changed there, if there is one.
  std::optional<Change> update(const double* input, const PredictionError* errors) noexcept;

  /// How many of the model's points are from before the latest change.
  Index old_points() const noexcept;
  void note_removal(Index point) noexcept { old_points_ -= point < old_points_; }

  void visit_state(const StateVisitor& visit);

 private:
  const Model* model_;
  std::vector<ChangeDetector> detectors_;
  /// A column for each outlier, oldest first: its input, and the sign of each error that still
  /// stands against the model, or else zero.
  Matrix inputs_, signs_;
  /// The second counts down the inputs that must show no change, before the next is a new one.
  double old_points_ = 0, settling_ = 0;
};

}  // namespace gaussprop::gp
