#include "control/expected_cost.hpp"

#include "dynamics/sweeps.hpp"

namespace gaussprop {

using namespace loops;
using namespace pieces;

void loops::require_costs(const System& system, const Costs& costs) {
  const Index D = system.model.inputs(), E = system.model.outputs();
  if (costs.step.outputs() != 1 || (costs.step.inputs() != E && costs.step.inputs() != D)) {
    Status::invalid(
        "cost must have 1 output, and take the state (%td) or the state and controls (%td), but it "
        "is %s",
        E, D, describe(costs.step).c_str())
        .raise();
  }
  if (costs.terminal && (costs.terminal->outputs() != 1 || costs.terminal->inputs() != E)) {
    Status::invalid("terminal_cost must have 1 output, and take the state (%td), but it is %s", E,
                    describe(*costs.terminal).c_str())
        .raise();
  }
}

namespace {

/// A cost's expectation at a Gaussian, and its gradient there.
class CostTerm {
 public:
  CostTerm(const Piece& piece, int threads)
      : piece_(piece),
        evaluator_(piece.node().evaluator({false, true, false, threads})),
        tape_(evaluator_->tape_size),
        cotangent_(Vector::Unit(moments_size(piece.inputs(), 1), 0)),
        gradient_(gaussian_size(piece.inputs())) {}

  /// Adds to both outputs.
  Status add(const double* in, double& cost, double* gradient) noexcept {
    RETURN_IF_ERROR(evaluator_->forward(in, tape_.data()));
    RETURN_IF_ERROR(evaluator_->backward(in, tape_.data(), cotangent_.data(), gradient_.data()));
    cost += tape_[0];
    Values(gradient, gradient_.size()) += gradient_;
    return std::isfinite(cost) ? Status() : Status::invalid("the cost diverged: it overflows");
  }

 private:
  Piece piece_;
  EvaluatorPointer evaluator_;
  Vector tape_, cotangent_, gradient_;
};

/// A rollout with its costs.
struct Objective {
  Objective(const System& system, const Costs& costs, Index steps, int threads,
            ModelError model_error, CovarianceTolerance tolerance = {})
      : sweeps(system, step_piece(system, costs.step.inputs() != system.model.outputs()), steps,
               model_error, true, threads, tolerance),
        running(costs.step, threads),
        last(gaussian_size(sweeps.E)) {
    if (costs.terminal) terminal.emplace(*costs.terminal, threads);
  }

  /// Leaves the gradient in `sweeps`. Calls between() as that does.
  template <class Between>
  Status evaluate(const double* mean, const double* cov, const double* controls, double& cost,
                  Between between) {
    const Index E = sweeps.E, H = sweeps.steps;
    const TrajectoryView states{sweeps.trajectory.means.data(), sweeps.trajectory.covs.data()};
    RETURN_IF_ERROR(sweeps.forward(mean, cov, controls, states, between));
    cost = 0;
    sweeps.by_state.setZero();
    if (terminal) {
      last << Values(states.means + H * E, E), Values(states.covs + H * E * E, E * E);
      RETURN_IF_ERROR(at_step(H - 1, terminal->add(last.data(), cost, sweeps.by_state.data())));
    }
    const auto add = [&](Index, const double* result, double* by_result) {
      return running.add(result, cost, by_result);
    };
    return sweeps.reverse(add, between);
  }

  Sweeps sweeps;
  CostTerm running;
  std::optional<CostTerm> terminal;
  Vector last;
};

}  // namespace

struct CostWorkspace::State : Objective {
  using Objective::Objective;
};

CostWorkspace::CostWorkspace(const System& system, const Costs& costs, Index steps, int threads,
                             ModelError model_error) {
  require_costs(system, costs);
  state_ = std::make_unique<State>(system, costs, steps, threads, model_error);
}
CostWorkspace::CostWorkspace(CostWorkspace&&) noexcept = default;
CostWorkspace& CostWorkspace::operator=(CostWorkspace&&) noexcept = default;
CostWorkspace::~CostWorkspace() = default;

Status CostWorkspace::evaluate(const double* mean, const double* cov, const double* controls,
                               double& cost, CostGradientView gradient) noexcept {
  return evaluate(mean, cov, controls, cost, gradient, [] {});
}

Status CostWorkspace::evaluate(const double* mean, const double* cov, const double* controls,
                               double& cost, CostGradientView gradient, void (*between)()) {
  RETURN_IF_ERROR(state_->evaluate(mean, cov, controls, cost, between));
  const Sweeps& sweeps = state_->sweeps;
  const Index E = sweeps.E;
  if (gradient.controls) Values(gradient.controls, sweeps.by_controls.size()) = sweeps.by_controls;
  if (gradient.mean) Values(gradient.mean, E) = sweeps.by_state.head(E);
  if (gradient.cov) Values(gradient.cov, E * E) = sweeps.by_state.tail(E * E);
  return {};
}

const Trajectory& CostWorkspace::trajectory() const noexcept { return state_->sweeps.trajectory; }

Array CostWorkspace::parameter_gradient() { return state_->sweeps.parameter_gradient(); }

ExpectedCost expected_cost(const System& system, const Costs& costs,
                           const RolloutArguments& arguments, ModelError model_error) {
  const RolloutBatch batch(system, arguments);
  require_costs(system, costs);
  ExpectedCost out{batch.make_gradient(system), Array(batch.shape)};
  Load load = load_of(batch.piece, kPassesWithGradient * batch.steps);
  load.concurrent &= !costs.step.holds_custom();
  load.concurrent &= !costs.terminal || !costs.terminal->holds_custom();
  for_each_item(
      batch.shape.size(), load,
      [&](int threads) {
        return Objective(system, costs, batch.steps, threads, model_error, arguments.tolerance);
      },
      [&](Objective& objective, Index k) {
        require_item(objective.evaluate(batch.mean(k), batch.cov(k), batch.controls(k), out.cost[k],
                                        InterruptCheck(load.work)),
                     batch.shape, k);
        objective.sweeps.write_gradient(out, k);
      });
  return out;
}

}  // namespace gaussprop
