#include <cmath>

#include "base/checks.hpp"
#include "control/sqp.hpp"
#include "control/starts.hpp"
#include "platform/denormals.hpp"
#include "platform/interrupt.hpp"

namespace gaussprop {

using namespace control;
using namespace pieces;

namespace {

/// By default, a step has enough iterations for a hard problem from several starts. Once kPatience
/// steps in a row have not converged, the next carry on with few, so that a loop in trouble is not
/// slow as well.
constexpr Index kWholeBudget = 200, kShortBudget = 10, kPatience = 3;

/// A search from the last plan that converges in this many iterations has not left its basin.
constexpr Index kFewIterations = 5;

/// Costs that differ by this share are those of one minimum.
constexpr double kSameCost = 1e-5;

bool is_settled(PlanStatus status) {
  return status == PlanStatus::converged || status == PlanStatus::within_margin;
}

}  // namespace

struct Planner::State {
  State(const System& system, const Costs& costs, const PlannerSettings& settings, int threads)
      : problem(system, costs, settings, threads), iterations(settings.iterations) {
    Plan& plan = found.plan;
    plan.controls = Array(Shape{H, U});
    plan.trajectory = {Array(Shape{H + 1, E}), problem.tightening.covs};
    plan.gains = problem.tightening.gains;
    plan.margins = plan.excess = problem.tightening.margins;
    last = found;
  }

  /// A problem that is not convex, such as one with an obstacle, may have a poor local minimum near
  /// any one start. So unless the last plan still serves, this tries others while the budget lasts,
  /// and records the best.
  Status search(const double* reference) {
    const bool is_struggling = has_last && unsettled >= kPatience;
    const Index budget = iterations > 0 ? iterations : is_struggling ? kShortBudget : kWholeBudget;
    Status failure;
    Index used = 0;
    bool has_plan = false;
    // Returns whether it has found a minimum.
    const auto attempt = [&](auto start, bool warm = false) {
      if (used == budget) return false;
      Status status = start();
      if (status.ok()) {
        status = sqp.solve(points, budget - used, warm);
        used += sqp.iterations;
      }
      if (!status.ok()) failure = status;
      if (status.ok() && (!has_plan || improves_on(found.plan))) record();
      has_plan = has_plan || status.ok();
      found.plan.iterations = used;
      return status.ok() && sqp.status != PlanStatus::stalled;
    };
    const auto moved_on = [&] { return starts.moved_on(last.points, last.covs, points); };
    const auto guessed = [&] { return starts.simulated(guess, points); };
    const auto aimed = [&] { return starts.aimed(reference, points); };
    const bool convex = problem.is_linear_quadratic(), can_aim = !convex && starts.can_aim();
    const auto has_served = [&] {
      const bool came_easily = convex || (is_settled(sqp.status) && used <= kFewIterations);
      return sqp.following || (came_easily && !sqp.started_far);
    };

    if (has_guess) {
      attempt(guessed);
    } else if (!has_last || !attempt(moved_on, true) || !has_served()) {
      if (can_aim && reference) attempt(aimed);
      attempt([&] { return starts.still(points); });
      if (can_aim && !reference) attempt(aimed);
      if (!convex && !reference) attempt(guessed);
    }
    if (has_plan && !has_guess && !convex && starts.is_saturated(found.points)) {
      attempt([&] { return starts.reversed(found.points, points); });
    }
    return has_plan ? Status() : failure;
  }

  bool improves_on(const Plan& plan) const noexcept {
    const bool converged = is_settled(sqp.status), had_converged = is_settled(plan.status);
    const double excess = converged ? 0 : violation(), before = had_converged ? 0 : plan.violation;
    if (excess != before) return excess < before;
    // Two searches often end at one minimum, and then the one that has converged knows it.
    const double gain = (plan.cost - cost()) / std::abs(plan.cost);
    return gain > kSameCost || (converged && !had_converged && !(gain < -kSameCost));
  }

  double cost() const noexcept {
    return problem.cost + problem.spread_cost() + sqp.soft_cost(problem.program.values);
  }

  double violation() const noexcept {
    const auto values = problem.program.block(problem.program.values, Block::constraints);
    return C > 0 ? std::max(values.maxCoeff(), 0.0) : 0;
  }

  Status step(const double* mean, const double* cov, const StepInputs<const double*>& inputs,
              void (*between)()) {
    const FlushDenormals flush;
    problem.between = between;
    const double* applied = has_last ? last.plan.controls.data() : nullptr;
    RETURN_IF_ERROR(problem.pose(
        mean, cov, inputs, inputs.previous_control ? inputs.previous_control : applied, points));
    RETURN_IF_ERROR(search(inputs.reference));
    // Arrays of one size copy without allocating, and keep their places.
    last = found;
    unsettled = is_settled(last.plan.status) ? 0 : has_last ? unsettled + 1 : 1;
    has_last = true;
    has_guess = false;
    guess.setZero();
    return {};
  }

  void record() noexcept {
    const QuadraticProgram& program = problem.program;
    Plan& plan = found.plan;
    found.points = sqp.unfinished(points);
    found.covs = problem.covs;
    Rows(plan.controls.data(), H, U) = points.bottomRightCorner(H, U);
    Rows(plan.trajectory.means.data(), H + 1, E) = points.leftCols(E);
    plan.trajectory.covs.values = problem.tightening.covs.values;
    plan.gains.values = problem.tightening.gains.values;
    plan.margins.values = problem.tightening.margins.values;
    Rows excess(plan.excess.data(), H, C);
    excess = program.block(program.values, Block::constraints).max(0.0);
    plan.violation = violation();
    plan.cost = cost();
    plan.status = sqp.status;
    plan.converged = sqp.status == PlanStatus::converged;
  }

  Status tighten(const double* states, const double* controls, const double* cov,
                 const double* reference, void (*between)()) {
    const FlushDenormals flush;
    problem.between = between;
    for (Index k = 0; k < H; ++k) RETURN_IF_ERROR(loops::check_controls(k, controls + k * U, U));
    if (!ConstValues(states, (H + 1) * E).allFinite()) {
      return Status::invalid("states must be finite");
    }
    RETURN_IF_ERROR(problem.pose(states, cov, {reference}, nullptr, points));
    points.leftCols(E) = ConstRows(states, H + 1, E);
    points.bottomRightCorner(H, U) = ConstRows(controls, H, U);
    problem.forget_covariances();
    RETURN_IF_ERROR(problem.evaluate(points));
    return problem.tighten(points);
  }

  /// Checks that a table has a row for each step.
  void require_rows(const char* name, const ArrayView& table, Index rows, Index columns) const {
    if (columns == 1 && table.shape == Shape{rows}) return;
    require_shape(name, table, {rows, columns}, "to match the horizon and the model");
  }

  /// One number for all of a target's entries is more likely meant for the first alone.
  void require_whole_rows(const ArrayView& reference) const {
    const Index targets = problem.reference_size(), rank = reference.shape.rank();
    const bool is_whole = rank > 0 && reference.shape[rank - 1] == targets;
    if (!reference.given() || targets <= 1 || is_whole) return;
    require_shape("reference", reference, {H, targets},
                  "for the horizon and the cost's " + counted(targets, "target"));
  }

  /// Returns `given` at its full shape, which `held` keeps, or null if it is not given.
  const double* stretch(const char* name, const ArrayView& given, Index rows, Index columns,
                        const char* noun, RowMatrix& held) const {
    // `pose` refuses what the problem has no place for.
    if (!given.given() || columns == 0) return given.data;
    held = along_horizon(name, given, rows, columns, noun);
    return held.data();
  }

  Shooting problem;
  Starts starts{problem};
  Sqp sqp{problem};
  const Index iterations, H = problem.sizes.H, E = problem.sizes.E, U = problem.sizes.U,
                          C = problem.sizes.C;
  RowMatrix points = RowMatrix::Zero(H + 1, E + U), guess = RowMatrix::Zero(H, U);
  /// The best that this step has found, and the result of the last step that succeeded.
  struct {
    RowMatrix points, covs;
    Plan plan;
  } found{points, problem.covs, {}}, last;
  /// The steps in a row, up to the last, that did not converge.
  Index unsettled = 0;
  bool has_last = false, has_guess = false;
};

Planner::Planner(const System& system, const Costs& costs, const PlannerSettings& settings,
                 int threads)
    : state_(std::make_unique<State>(system, costs, settings, threads)) {}
Planner::Planner(Planner&&) noexcept = default;
Planner& Planner::operator=(Planner&&) noexcept = default;
Planner::~Planner() = default;

Status Planner::step(const double* mean, const double* cov,
                     const StepInputs<const double*>& inputs) noexcept {
  return state_->step(mean, cov, inputs, [] {});
}

void Planner::step(const ArrayView& mean, const ArrayView& cov,
                   const StepInputs<ArrayView>& inputs) {
  State& s = *state_;
  loops::require_state(mean, cov, s.E);
  s.require_whole_rows(inputs.reference);
  RowMatrix reference, previous, lower, upper, bounds;
  const StepInputs<const double*> whole{
      s.stretch("reference", inputs.reference, s.H, reference_size(), "target", reference),
      s.stretch("previous_control", inputs.previous_control, 1, s.U, "control", previous),
      s.stretch("lower", inputs.lower, s.H, s.U, "control", lower),
      s.stretch("upper", inputs.upper, s.H, s.U, "control", upper),
      s.stretch("bounds", inputs.bounds, s.H, s.C, "constraint", bounds)};
  s.step(mean.data, cov.data, whole, check_interrupt).require();
}

const Plan& Planner::plan() const noexcept { return state_->last.plan; }

Status Planner::tighten(const double* states, const double* controls, const double* cov,
                        const double* reference) noexcept {
  return state_->tighten(states, controls, cov, reference, [] {});
}

void Planner::tighten(const ArrayView& states, const ArrayView& controls, const ArrayView& cov,
                      const ArrayView& reference) {
  State& s = *state_;
  s.require_rows("states", states, s.H + 1, s.E);
  s.require_rows("controls", controls, s.H, s.U);
  loops::require_state({states.data, {s.E}}, cov, s.E);
  s.require_whole_rows(reference);
  RowMatrix held;
  s.tighten(states.data, controls.data, cov.data,
            s.stretch("reference", reference, s.H, reference_size(), "target", held),
            check_interrupt)
      .require();
}

const Tightening& Planner::tightening() const noexcept { return state_->problem.tightening; }

Index Planner::reference_size() const noexcept { return state_->problem.reference_size(); }

void Planner::reset(const ArrayView& controls) {
  State& s = *state_;
  if (controls.given()) {
    s.require_rows("controls", controls, s.H, s.U);
    require_finite("controls", controls);
    s.guess = ConstRows(controls.data, s.H, s.U);
  } else {
    s.guess.setZero();
  }
  s.has_guess = controls.given();
  s.has_last = false;
}

}  // namespace gaussprop
