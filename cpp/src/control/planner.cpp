#include <limits>

#include "base/checks.hpp"
#include "control/chance_penalty.hpp"
#include "control/expected_cost.hpp"
#include "control/projected_lbfgs.hpp"
#include "dynamics/step.hpp"
#include "platform/interrupt.hpp"

namespace gaussprop {

using namespace loops;
using namespace pieces;

namespace {

/// A plan has converged only if its gradient promises less than this share of its cost. The search
/// also stalls where a gradient is wrong or the problem is ill-conditioned, with far more left.
constexpr double kOptimalityGap = 1e-3;

/// At its first slope, a unit step of a control would change the cost by this many times itself.
/// That is a long step, which is what the search takes a unit to be.
constexpr double kCostsPerUnit = 20;

Costs with_penalty(const Costs& costs, const std::optional<ChancePenalty>& chance) {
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
        std::optional<ChancePenalty> constraints, int threads)
      : H(settings.horizon),
        E(system.model.outputs()),
        U(system.model.inputs() - E),
        budget(settings.iterations),
        chance(std::move(constraints)),
        work(system, with_penalty(costs, chance), H, threads, ModelError::independent),
        lower(repeated("lower", settings.lower, H, U)),
        upper(repeated("upper", settings.upper, H, U)) {
    for (Index u = 0; u < U; ++u) {
      if (span[u] >= 0 && std::isfinite(span[u])) continue;
      refuse("lower must not exceed upper, but control %td has bounds %g and %g", u, lower[u],
             upper[u]);
    }
  }

  Status evaluate(const double* mean, const double* cov, double& cost, void (*between)()) {
    return work.evaluate(mean, cov, controls.data(), cost, {gradient.data()}, between);
  }

  /// Starts the search at the controls just evaluated. A control's unit is its span, or less if its
  /// gradient is steep: a loose bound says nothing of a control's size.
  void start_search(double cost) noexcept {
    for (Index u = 0; u < U; ++u) {
      const double move =
          kCostsPerUnit * std::abs(cost) / ConstRows(gradient.data(), H, U).col(u).lpNorm<1>();
      const double size = move > 0 ? std::min(move, span[u]) : span[u];
      Rows(unit.data(), H, U).col(u).setConstant(size > 0 ? size : 1);
    }
    origin = controls;
    search.trial.setZero();
    search.lower = (lower - origin).cwiseQuotient(unit);
    search.upper = (upper - origin).cwiseQuotient(unit);
    gradient.array() *= unit.array();
    search.start(cost, gradient);
    best_gradient = gradient;
  }

  /// Evaluates the search's trial, and keeps it if it is the best.
  void continue_search(const double* mean, const double* cov, void (*between)()) {
    for (Index i = 0; i < H * U; ++i) {
      const double x = search.trial[i],
                   inside = std::clamp(origin[i] + unit[i] * x, lower[i], upper[i]);
      controls[i] = x <= search.lower[i] ? lower[i] : x >= search.upper[i] ? upper[i] : inside;
    }
    double cost = 0;
    // A trial that diverges is only a bad trial.
    if (!evaluate(mean, cov, cost, between).ok()) cost = std::numeric_limits<double>::infinity();
    gradient.array() *= unit.array();
    if (!search.update(cost, gradient)) return;
    keep(cost);
    best_gradient = gradient;
  }

  /// What the cost would lose, to first order, if each control moved downhill to its bound or by as
  /// much as its largest value in the plan.
  double optimality_gap() const noexcept {
    const ConstRows best(plan.controls.data(), H, U);
    double gap = 0;
    for (Index u = 0; u < U; ++u) {
      const double largest = best.col(u).cwiseAbs().maxCoeff();
      for (Index i = u; i < H * U; i += U) {
        const double room = (best_gradient[i] > 0 ? lower[i] : upper[i]) - plan.controls[i];
        const double move = std::min(std::abs(room), largest > 0 ? largest : unit[i]);
        gap += std::abs(best_gradient[i]) * (move / unit[i]);
      }
    }
    return gap;
  }

  void keep(double cost) noexcept {
    const Trajectory& found = work.trajectory();
    std::copy_n(controls.data(), H * U, plan.controls.data());
    std::copy_n(found.means.data(), (H + 1) * E, plan.trajectory.means.data());
    std::copy_n(found.covs.data(), (H + 1) * E * E, plan.trajectory.covs.data());
    plan.cost = cost;
  }

  Index H, E, U, budget;
  std::optional<ChancePenalty> chance;
  CostWorkspace work;
  Vector lower, upper, span = upper - lower;
  /// The search sees (controls - origin) / unit, and gradients by that.
  Vector origin{H * U}, unit{H * U}, gradient{H * U}, best_gradient{H * U};
  Vector guess{H * U}, controls{H * U};
  ProjectedLbfgs search{H * U};
  Plan plan{Array(Shape{H, U}), work.trajectory()};
};

Planner::Planner(const System& system, const Costs& costs, const PlannerSettings& settings,
                 int threads) {
  if (system.policy) refuse("a planner's system must have no policy");
  if (system.model.inputs() <= system.model.outputs()) {
    refuse("model must take the state and at least one control, but it is %s",
           describe(system.model).c_str());
  }
  require_costs(system, costs);
  require_count("horizon", settings.horizon, 1);
  require_count("iterations", settings.iterations, 1);
  std::optional<ChancePenalty> chance;
  if (settings.constraints) chance.emplace(*settings.constraints, system.model.outputs());
  state_ = std::make_unique<State>(system, costs, settings, std::move(chance), threads);
  reset();
}
Planner::Planner(Planner&&) noexcept = default;
Planner& Planner::operator=(Planner&&) noexcept = default;
Planner::~Planner() = default;

Status Planner::search(const double* mean, const double* cov, void (*between)()) {
  State& s = *state_;
  const ProjectedLbfgs& search = s.search;
  s.controls = s.guess.cwiseMax(s.lower).cwiseMin(s.upper);
  double cost = 0;
  RETURN_IF_ERROR(s.evaluate(mean, cov, cost, between));
  s.keep(cost);
  s.start_search(cost);
  Plan& plan = s.plan;
  for (plan.iterations = 1; plan.iterations < s.budget && !search.converged(); ++plan.iterations) {
    s.continue_search(mean, cov, between);
  }
  plan.converged = search.converged() && s.optimality_gap() <= kOptimalityGap * std::abs(plan.cost);
  plan.violation = s.chance ? s.chance->violation(plan.trajectory) : 0;
  const ConstValues best(plan.controls.data(), s.H * s.U);
  s.guess.head((s.H - 1) * s.U) = best.tail((s.H - 1) * s.U);
  s.guess.tail(s.U) = best.tail(s.U);
  return {};
}

Status Planner::step(const double* mean, const double* cov) noexcept {
  return search(mean, cov, [] {});
}

void Planner::step(const ArrayView& mean, const ArrayView& cov) {
  require_state(mean, cov, state_->E);
  search(mean.data, cov.data, check_interrupt).require();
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
