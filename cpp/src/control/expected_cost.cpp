#include "control/expected_cost.hpp"

#include "dynamics/step.hpp"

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
class Charge {
 public:
  Charge(const Piece& piece, int threads)
      : piece_(piece),
        evaluator_(piece.node().evaluator({false, true, false, threads})),
        tape_(evaluator_->tape_size),
        cotangent_(Vector::Unit(moments_size(piece.inputs(), 1), 0)),
        gradient_(gaussian_size(piece.inputs())) {}

  /// Adds to both outputs.
  Status add(const double* in, double& cost, double* gradient) noexcept {
    if (Status status = evaluator_->forward(in, tape_.data()); !status.ok()) return status;
    if (Status status = evaluator_->backward(in, tape_.data(), cotangent_.data(), gradient_.data());
        !status.ok()) {
      return status;
    }
    cost += tape_[0];
    Values(gradient, gradient_.size()) += gradient_;
    return std::isfinite(cost) ? Status() : Status::invalid("the cost diverged: it overflows");
  }

 private:
  Piece piece_;
  EvaluatorPointer evaluator_;
  Vector tape_, cotangent_, gradient_;
};

/// A rollout and its reverse pass.
struct Sweeps {
  Sweeps(const System& system, const Costs& costs, Index count, int threads)
      : steps(count),
        E(system.model.outputs()),
        width(costs.step.inputs()),
        piece(step_piece(system, width != E)),
        policy_size(system.policy ? system.policy->parameters().shape[0] : 0),
        step(piece, E, {system.noise, true, policy_size > 0, threads}),
        charge(costs.step, threads),
        cotangent(moments_size(piece.inputs(), width)),
        by_input(gaussian_size(piece.inputs())),
        last(gaussian_size(E)),
        by_state(gaussian_size(E)) {
    require_count("steps", steps, 0);
    require_memory(8.0 * steps * (step.tape_size() + gaussian_size(E)),
                   "the gradient of " + counted(steps, "step"), "take fewer steps");
    if (costs.terminal) terminal.emplace(*costs.terminal, threads);
    tapes.resize(steps, step.tape_size());
    trajectory = {Array(Shape{steps + 1, E}), Array(Shape{steps + 1, E, E})};
  }

  double* mean(Index t) noexcept { return &trajectory.means[t * E]; }
  double* cov(Index t) noexcept { return &trajectory.covs[t * E * E]; }

  /// CostWorkspace::evaluate, which calls between() after each step and throws only what that does.
  template <class Between>
  Status evaluate(const double* start_mean, const double* start_cov, const double* controls,
                  double& cost, CostGradientView gradient, Between between) {
    const Index U = step.U;
    if (Status status = step.start(start_mean, start_cov, mean(0), cov(0)); !status.ok())
      return status;
    for (Index t = 0; t < steps; ++t) {
      double* tape = &tapes(t, 0);
      if (Status status = step.forward(t, mean(t), cov(t), controls + t * U, tape); !status.ok()) {
        return status;
      }
      if (Status status = step.finish(t, tape, mean(t + 1), cov(t + 1)); !status.ok()) {
        return status;
      }
      between();
    }
    cost = 0;
    by_state.setZero();
    step.evaluator().clear_gradient();
    if (terminal) {
      std::copy_n(cov(steps), E * E, std::copy_n(mean(steps), E, last.data()));
      if (Status status = terminal->add(last.data(), cost, by_state.data()); !status.ok()) {
        return at_step(steps - 1, status);
      }
    }
    for (Index t = steps - 1; t >= 0; --t) {
      if (Status status = reverse(t, cost); !status.ok()) return at_step(t, status);
      if (gradient.controls) std::copy_n(by_input.data() + E, U, gradient.controls + t * U);
      between();
    }
    if (gradient.mean) std::copy_n(by_state.data(), E, gradient.mean);
    if (gradient.cov) std::copy_n(by_state.data() + E, E * E, gradient.cov);
    return {};
  }

  Array parameter_gradient() {
    // The policy comes first in the step, so its parameters do too.
    Array all(piece.parameters().shape);
    step.evaluator().write_gradient(all.data());
    return Array(ArrayView{all.data(), {policy_size}});
  }

  /// Charges for step t, and carries `by_state` back through it.
  Status reverse(Index t, double& cost) noexcept {
    const double* tape = &tapes(t, 0);
    Packed by_result(cotangent.data(), width), by_x(by_state.data(), E);
    cotangent.setZero();
    by_result.mean.head(E) = by_x.mean;
    by_result.cov.topLeftCorner(E, E) = by_x.cov;
    if (Status status = charge.add(step.result(tape), cost, cotangent.data()); !status.ok()) {
      return status;
    }
    if (Status status =
            step.evaluator().backward(tape, step.result(tape), cotangent.data(), by_input.data());
        !status.ok()) {
      return status;
    }
    if (!by_input.allFinite()) return Status::invalid("the gradient diverged: it overflows");
    by_x.mean = by_input.head(E);
    by_x.cov = Packed(by_input.data(), E + step.U).cov.topLeftCorner(E, E);
    symmetrise(by_x.cov);
    return {};
  }

  Index steps, E, width;
  Piece piece;
  Index policy_size;
  Step step;
  Charge charge;
  std::optional<Charge> terminal;
  Vector cotangent, by_input, last, by_state;
  RowMatrix tapes;
  Trajectory trajectory;
};

}  // namespace

struct CostWorkspace::State : Sweeps {
  using Sweeps::Sweeps;
};

CostWorkspace::CostWorkspace(const System& system, const Costs& costs, Index steps, int threads) {
  require_costs(system, costs);
  state_ = std::make_unique<State>(system, costs, steps, threads);
}
CostWorkspace::CostWorkspace(CostWorkspace&&) noexcept = default;
CostWorkspace& CostWorkspace::operator=(CostWorkspace&&) noexcept = default;
CostWorkspace::~CostWorkspace() = default;

Status CostWorkspace::evaluate(const double* mean, const double* cov, const double* controls,
                               double& cost, CostGradientView gradient) noexcept {
  return state_->evaluate(mean, cov, controls, cost, gradient, [] {});
}

Status CostWorkspace::evaluate(const double* mean, const double* cov, const double* controls,
                               double& cost, CostGradientView gradient, void (*between)()) {
  return state_->evaluate(mean, cov, controls, cost, gradient, between);
}

const Trajectory& CostWorkspace::trajectory() const noexcept { return state_->trajectory; }

Array CostWorkspace::parameter_gradient() { return state_->parameter_gradient(); }

ExpectedCost expected_cost(const System& system, const Costs& costs,
                           const RolloutArguments& arguments) {
  const RolloutBatch batch(system, arguments);
  require_costs(system, costs);
  const Shape& shape = batch.shape;
  const Index E = batch.E, H = batch.steps, U = batch.U;
  const Index P = system.policy ? system.policy->parameters().shape[0] : 0;
  require_memory(8.0 * shape.size() * (H * U + P + gaussian_size(E)), "this batch", "split it");
  ExpectedCost out{Array(shape), Array(shape + Shape{H, U}), Array(shape + Shape{P}),
                   Array(shape + Shape{E}), Array(shape + Shape{E, E})};
  Load load = load_of(batch.piece, 3.0 * H);
  load.concurrent &= costs.step.node().concurrent;
  load.concurrent &= !costs.terminal || costs.terminal->node().concurrent;
  for_each_item(
      shape.size(), load, [&](int threads) { return Sweeps(system, costs, H, threads); },
      [&](Sweeps& work, Index k) {
        require_item(work.evaluate(batch.mean(k), batch.cov(k), batch.controls(k), out.cost[k],
                                   {out.wrt_controls.data() + k * H * U, &out.wrt_mean[k * E],
                                    &out.wrt_cov[k * E * E]},
                                   Listener(load.work)),
                     shape, k);
        std::copy_n(work.parameter_gradient().data(), P, out.wrt_parameters.data() + k * P);
      });
  return out;
}

}  // namespace gaussprop
