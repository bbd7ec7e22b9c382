#pragma once

#include <optional>

#include "dynamics/change_extent.hpp"
#include "dynamics/step_errors.hpp"
#include "gaussprop/online.hpp"
#include "gp/recursive.hpp"
#include "pieces/node.hpp"

namespace gaussprop::loops {

/// Everything behind an OnlineDynamics, whose calls these are.
///
/// Two processes learn. The fitted one refines what it knew, and never forgets. The change process
/// is zero until the errors show that the machine has changed, and is then as large as they are. It
/// corrects every state, from the model's features and all the controls, because a fault need not
/// respect the structure of the sound machine. docs/dynamics-mathematics.md has the equations.
class Adaptation {
 public:
  Adaptation(const Piece& model, std::optional<Index> capacity);

  const Piece& start() const noexcept { return start_; }
  const Piece& current() const noexcept { return current_; }
  Index size() const noexcept { return (fitted_ ? fitted_->size() : 0) + change_->size(); }
  Index capacity() const noexcept { return capacity_; }

  StepOutcome observe(const double* state, const double* control, const double* next) noexcept;
  Piece snapshot() const;

  /// Throws std::invalid_argument if the visitor leaves a state that is not valid.
  void visit_state(const gp::StateVisitor& visit, bool restoring);

 private:
  std::optional<GaussianProcess> sparse_process(std::optional<Index> capacity);
  std::vector<Index> choose_change_features();
  bool predict(const double* state, const double* control, const double* next) noexcept;
  void measure_errors(bool linked) noexcept;
  bool learn() noexcept;
  void follow_extent() noexcept;
  bool has_changed() const noexcept;

  /// The model that it started from, that with the fitted process learning, and that with the
  /// change process added to its known part.
  Piece start_, refined_, current_;
  Index D_, E_, capacity_ = 0;
  std::optional<gp::RecursiveProcess> fitted_, change_;

  /// The state that each output of the fitted process corrects. It is empty if that does not learn.
  std::vector<Index> outputs_;
  /// For each of the model's inputs.
  std::vector<bool> is_angle_;
  Vector sensor_variance_;

  std::vector<StepErrors> history_;
  /// The last measurement, and 1 if the step to it was sound, or -1 if it was an outlier.
  Vector last_state_;
  double last_step_ = 0;
  ChangeExtent extent_;

  pieces::EvaluatorPointer evaluator_;
  /// The fitted process is the first of these, and the change process the last.
  std::vector<pieces::ErrorSource> sources_;
  RowMatrix sensitivity_, exposure_;
  Vector input_, tape_;
  /// An entry for each state, and then the same for each output of the fitted process.
  Vector plain_errors_, carried_, explained_, fitted_carried_, fitted_explained_;
  std::vector<gp::PredictionError> errors_, fitted_errors_;
};

}  // namespace gaussprop::loops
