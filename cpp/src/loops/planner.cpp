#include <limits>

#include "loops/box_search.hpp"
#include "loops/chance.hpp"
#include "loops/expected_cost.hpp"
#include "loops/step.hpp"

namespace gaussprop {

using namespace loops;
using namespace pieces;

namespace {

Costs with_penalty(const Costs& costs, const std::optional<Chance>& chance) {
  if (!chance) return costs;
  return {sum({costs.step, chance->penalty(costs.step.inputs())}), costs.terminal};
}

/// A bound for every entry of a plan.
Vector repeated(const char* name, const ArrayView& bound, Index H, Index U) {
  require_finite(name, bound);
  const Array row = broadcast(name, bound, {U}, "for the model's " + counted(U, "control"));
  return ConstValues(row.data(), U).replicate(H, 1);
}

}  // namespace

struct Planner::State {
  State(const System& system, const Costs& costs, const PlannerSettings& settings,
        std::optional<Chance> constraints, int threads)
      : H(settings.horizon),
        E(system.model.outputs()),
        U(system.model.inputs() - E),
        budget(settings.iterations),
        chance(std::move(constraints)),
        work(system, with_penalty(costs, chance), H, threads),
        lower(repeated("lower", settings.lower, H, U)),
        upper(repeated("upper", settings.upper, H, U)),
        span(upper - lower),
        guess(H * U),
        controls(H * U),
        gradient(H * U),
        search(H * U),
        plan{Array(Shape{H, U}), work.trajectory()} {
    for (Index u = 0; u < U; ++u) {
      if (span[u] >= 0 && std::isfinite(span[u])) continue;
      Status::invalid("lower must not exceed upper, but control %td has bounds %g and %g", u,
                      lower[u], upper[u])
          .raise();
    }
  }

  Status evaluate(const double* mean, const double* cov, double& cost) noexcept {
    controls = (lower + span.cwiseProduct(search.trial)).cwiseMin(upper);
    Status status = work.evaluate(mean, cov, controls.data(), cost, {gradient.data()});
    gradient.array() *= span.array();
    return status;
  }

  void keep(double cost) noexcept {
    const Trajectory& found = work.trajectory();
    std::copy_n(controls.data(), H * U, plan.controls.data());
    std::copy_n(found.means.data(), (H + 1) * E, plan.trajectory.means.data());
    std::copy_n(found.covs.data(), (H + 1) * E * E, plan.trajectory.covs.data());
    plan.cost = cost;
  }

  Index H, E, U, budget;
  std::optional<Chance> chance;
  CostWorkspace work;
  Vector lower, upper, span, guess, controls, gradient;
  BoxSearch search;
  Plan plan;
};

Planner::Planner(const System& system, const Costs& costs, const PlannerSettings& settings,
                 int threads) {
  if (system.policy) Status::invalid("a planner's system must have no policy").raise();
  if (system.model.inputs() <= system.model.outputs()) {
    Status::invalid("model must take the state and at least one control, but it is %s",
                    describe(system.model).c_str())
        .raise();
  }
  require_costs(system, costs);
  require_count("horizon", settings.horizon, 1);
  require_count("iterations", settings.iterations, 1);
  std::optional<Chance> chance;
  if (settings.constraints) chance.emplace(*settings.constraints, system.model.outputs());
  state_ = std::make_unique<State>(system, costs, settings, std::move(chance), threads);
  reset();
}
Planner::Planner(Planner&&) noexcept = default;
Planner& Planner::operator=(Planner&&) noexcept = default;
Planner::~Planner() = default;

Status Planner::step(const double* mean, const double* cov) noexcept {
  State& s = *state_;
  BoxSearch& search = s.search;
  for (Index i = 0; i < s.guess.size(); ++i) {
    const double share = s.span[i] > 0 ? (s.guess[i] - s.lower[i]) / s.span[i] : 0;
    search.trial[i] = std::clamp(share, 0.0, 1.0);
  }
  double cost = 0;
  if (Status status = s.evaluate(mean, cov, cost); !status.ok()) return status;
  s.keep(cost);
  search.start(cost, s.gradient);
  Plan& plan = s.plan;
  for (plan.iterations = 1; plan.iterations < s.budget && !search.converged(); ++plan.iterations) {
    // A trial that diverges is only a bad trial.
    if (!s.evaluate(mean, cov, cost).ok()) cost = std::numeric_limits<double>::infinity();
    if (search.update(cost, s.gradient)) s.keep(cost);
  }
  plan.converged = search.converged();
  plan.violation = s.chance ? s.chance->violation(plan.trajectory) : 0;
  const ConstValues best(plan.controls.data(), s.H * s.U);
  s.guess.head((s.H - 1) * s.U) = best.tail((s.H - 1) * s.U);
  s.guess.tail(s.U) = best.tail(s.U);
  return {};
}

void Planner::step(const ArrayView& mean, const ArrayView& cov) {
  require_state(mean, cov, state_->E);
  step(mean.data, cov.data).require();
}

const Plan& Planner::plan() const noexcept { return state_->plan; }

void Planner::reset(const ArrayView& controls) {
  State& s = *state_;
  if (!controls.given()) {
    s.guess.setZero();
    return;
  }
  if (s.U != 1 || controls.shape != Shape{s.H}) {
    require_shape("controls", controls, {s.H, s.U}, "to match the horizon and the model");
  }
  require_finite("controls", controls);
  s.guess = ConstValues(controls.data, s.H * s.U);
}

}  // namespace gaussprop
