#pragma once

#include "gaussprop/expected_cost.hpp"

// Model predictive control. A plan has H steps, for a model with E states and U controls. Step k
// applies row k of the controls, and its cost and constraints see the state that this leads to.
namespace gaussprop {

/// Asks that each of C functions of the state stay below its bound with a probability, at every
/// step. The functions are the rows of `matrix`, or else the outputs of `function`.
struct ChanceConstraints {
  ArrayView matrix;       ///< (C, E), or (C, E + U) for the state and the controls.
  ArrayView bounds;       ///< It broadcasts to (H, C), and is infinite where there is none.
  ArrayView probability;  ///< It broadcasts to (H, C). From 0.5 up to, but not including, 1.
  /// If given, the constraints are soft, and this is the cost of an excess per unit squared. It
  /// broadcasts to (C,).
  ArrayView penalty = {};
  /// It takes the state, or the state and the controls.
  std::optional<Piece> function = {};
};

struct PlannerSettings {
  Index horizon;
  /// The bounds of the controls. They broadcast to (H, U), and may be infinite.
  ArrayView lower, upper;
  /// The most iterations in one step. Zero allows 200, or 10 once three steps in a row have not
  /// converged.
  Index iterations = 0;
  std::vector<ChanceConstraints> constraints = {};
  /// The largest change of each control in one step, and the cost of a change per unit squared.
  /// They broadcast to (U,).
  ArrayView rate_limits = {}, rate_weights = {};
  /// Whether the covariances allow for later controls that answer what then happens.
  bool feedback = true;
};

/// What may change from one call of Planner::step to the next. Each holds for that call alone, and
/// may be left out. `Arrays` is a pointer to an array of the full shape, or an ArrayView that
/// broadcasts to it.
template <class Arrays>
struct StepInputs {
  /// (H, Planner::reference_size()): it replaces the cost's target at each step. Its last row
  /// also replaces the terminal cost's target, for each feature that the two costs share.
  Arrays reference = {};
  /// (U,): the controls applied last. The default is the first row of the last plan, if any.
  Arrays previous_control = {};
  Arrays lower = {}, upper = {};  ///< (H, U).
  Arrays bounds = {};             ///< (H, C), for all constraints side by side.
};

enum class PlanStatus {
  converged,        ///< The plan keeps its constraints, and is a local minimum.
  infeasible,       ///< No plan nearby keeps them, and this one exceeds them least.
  iteration_limit,  ///< The budget ran out first.
  stalled,          ///< No step lowers the cost, although its gradient says that one should.
  /// As `converged`, but a constraint gives up some of its margin, which would cost too much to
  /// keep.
  within_margin,
};

/// The spread of a plan, and the room that it needs from the constraints.
struct Tightening {
  Array covs;  ///< (H + 1, E, E).
  /// (H, U, E): the feedback, which adds gains[k] times the state's distance from its planned mean
  /// to row k of the controls. It is zero for an open-loop plan.
  Array gains;
  /// (H, C): a constraint holds if its function at the planned mean, plus this, is within its
  /// bound.
  Array margins;
};

/// What a planner's step found. The arrays keep their places from step to step.
struct Plan {
  Array controls;         ///< (H, U). The first row is the one to apply.
  Trajectory trajectory;  ///< The states that they lead to.
  double cost = 0;        ///< With that of the rates, and the penalties of soft constraints.
  double violation = 0;   ///< The largest entry of `excess`.
  Index iterations = 0;
  bool converged = false;
  PlanStatus status = PlanStatus::iteration_limit;
  Array gains = {}, margins = {};  ///< As in Tightening.
  Array excess = {};  ///< (H, C): by how much each constraint passes its bound, or zero.
};

/// Receding-horizon control by sequential quadratic programming. It has one owner.
class Planner {
 public:
  /// Throws std::invalid_argument if the arguments are not valid. The system has no policy. With
  /// one thread, no call starts a thread or takes a lock.
  Planner(const System& system, const Costs& costs, const PlannerSettings& settings,
          int threads = 1);
  Planner(Planner&&) noexcept;
  Planner& operator=(Planner&&) noexcept;
  ~Planner();

  /// Plans from a state, (E,) and (E, E), starting with the last plan moved on by one step.
  /// Allocates nothing. A failure changes nothing.
  Status step(const double* mean, const double* cov,
              const StepInputs<const double*>& inputs = {}) noexcept;

  /// As above, but checks the shapes too, throws std::invalid_argument, and hears interrupts.
  void step(const ArrayView& mean, const ArrayView& cov, const StepInputs<ArrayView>& inputs = {});

  const Plan& plan() const noexcept;

  /// Finds the tightening along another solver's plan, which has states (H + 1, E) and controls
  /// (H, U), and starts with the covariance `cov`. `reference` is as for step. It allocates
  /// nothing, and leaves this planner's own plan alone.
  Status tighten(const double* states, const double* controls, const double* cov,
                 const double* reference = nullptr) noexcept;

  /// As above, but checks the shapes too, and throws std::invalid_argument.
  void tighten(const ArrayView& states, const ArrayView& controls, const ArrayView& cov,
               const ArrayView& reference = {});

  /// What `tighten` found. It lasts until the next call of that or of `step`.
  const Tightening& tightening() const noexcept;

  /// The entries of the cost's target, or zero if it has none. A cost has a target if it is a
  /// quadratic or saturating cost, or a chain that ends in one.
  Index reference_size() const noexcept;

  /// Forgets the last plan. The next step starts with `controls` (H, U), or else with the allowed
  /// controls nearest to zero. Throws std::invalid_argument if they are not valid.
  void reset(const ArrayView& controls = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gaussprop
