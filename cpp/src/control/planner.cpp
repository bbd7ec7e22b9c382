#include <cmath>

#include "base/checks.hpp"
#include "control/sqp.hpp"
#include "platform/denormals.hpp"
#include "platform/interrupt.hpp"

namespace gaussprop {

using namespace control;
using namespace pieces;

namespace {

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
      : problem(system, costs, settings, threads), budget(settings.iterations) {
    Plan& plan = found.plan;
    plan.controls = Array(Shape{H, U});
    plan.trajectory = {Array(Shape{H + 1, E}), problem.tightening.covs};
    plan.gains = problem.tightening.gains;
    plan.margins = plan.excess = problem.tightening.margins;
    last = found;
  }

  void clip_controls(Index k) noexcept {
    for (Index u = 0; u < U; ++u) {
      points(k + 1, E + u) = problem.limits.clip(k, u, points(k + 1, E + u), points(k, E + u));
    }
  }

  /// Starts from the last plan moved on by one step, with its last stage repeated.
  Status start_from_last() {
    points.middleRows(1, H - 1) = last.points.bottomRows(H - 1);
    points.row(H) = last.points.row(H);
    // The last state goes on as it was moving.
    points.row(H).head(E) += last.points.row(H).head(E) - last.points.row(H - 1).head(E);
    for (Index e = 0; e < E; ++e) {
      // A measured angle may have wrapped since.
      const double period = problem.periods[e], jump = points(0, e) - last.points(1, e);
      if (period != 0) points.col(e).tail(H).array() += period * std::round(jump / period);
    }
    for (Index k = 0; k < H; ++k) clip_controls(k);
    problem.covs.bottomRows(H) = last.covs.bottomRows(H);
    problem.shift();
    return problem.evaluate(points);
  }

  /// Where a search starts.
  enum class Start {
    last,    ///< The last plan.
    guess,   ///< The user's controls, or else those nearest to zero, simulated.
    still,   ///< The state and controls held still, as an unstable plant's simulation would not be.
    target,  ///< The reference, or else a straight line to the cost's target.
    reversed,  ///< The best controls so far, mirrored between their bounds and simulated.
  };

  Status start_from(Start start, const double* reference) {
    if (start == Start::last) return start_from_last();
    problem.covs.bottomRows(H).setZero();
    if (start == Start::guess || start == Start::reversed) {
      auto controls = points.bottomRightCorner(H, U);
      controls = guess * (has_guess ? 1.0 : 0.0);
      if (start == Start::reversed) {
        controls =
            problem.limits.lower + problem.limits.upper - found.points.bottomRightCorner(H, U);
      }
      return problem.follow(points, no_gaps, [this](Index k) { clip_controls(k); });
    }
    const StageCost& cost = problem.running_cost();
    for (Index k = 0; k < H; ++k) {
      points.row(k + 1) = points.row(0);
      for (Index i = 0; start == Start::target && i < E + U; ++i) {
        const Index place = target_places[i];
        if (place < 0) continue;
        const double share = i < E ? (k + 1.0) / H : 1;
        points(k + 1, i) = reference ? reference[k * cost.targets() + place]
                                     : (1 - share) * points(0, i) + share * cost.target()[place];
      }
      clip_controls(k);
    }
    return problem.evaluate(points);
  }

  /// A problem that is not convex, such as one with an obstacle, may have a poor local minimum near
  /// any one start. So unless the last plan still serves, this tries others while the budget lasts,
  /// and records the best.
  Status search(const double* reference) {
    Status failure;
    Index used = 0;
    const auto attempt = [&](Start start) {
      if (used == budget) return false;
      Status status = start_from(start, reference);
      if (status.ok()) status = sqp.solve(points, budget - used, start == Start::last);
      if (!status.ok()) failure = status;
      if (!status.ok()) return false;
      if (used == 0 || improves_on(found.plan)) record();
      found.plan.iterations = used += sqp.iterations;
      const bool came_easily = is_settled(sqp.status) && used <= kFewIterations;
      return problem.is_linear_quadratic() || sqp.following ||
             (start == Start::last && came_easily);
    };
    const bool aimed = *std::max_element(target_places.begin(), target_places.end()) >= 0 &&
                       !problem.is_linear_quadratic();
    if (has_guess) {
      attempt(Start::guess);
    } else if (!has_last || !attempt(Start::last)) {
      if (aimed && reference) attempt(Start::target);
      const bool done = attempt(Start::still);
      if (aimed && !reference) attempt(Start::target);
      if (!done && !reference) attempt(Start::guess);
    }
    if (used > 0 && !has_guess && !problem.is_linear_quadratic() && is_saturated())
      attempt(Start::reversed);
    return used > 0 ? Status() : failure;
  }

  /// Whether every control leans on one bound nearly throughout. That is often a minimum that is
  /// only local, as for a pendulum that pushes where it should swing, and no later plan would leave
  /// it.
  bool is_saturated() const noexcept {
    constexpr double kNearlyAll = 0.75, kNearBound = 1e-2;
    const ControlLimits& limits = problem.limits;
    for (Index u = 0; u < U; ++u) {
      const auto controls = found.points.col(E + u).tail(H).array();
      const double near = kNearBound * controls.abs().maxCoeff();
      const Index high = (limits.upper.col(u).array() - controls <= near).count();
      const Index low = (controls - limits.lower.col(u).array() <= near).count();
      if (std::max(high, low) < kNearlyAll * H) return false;
    }
    return true;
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
    has_last = true;
    has_guess = false;
    return {};
  }

  void record() noexcept {
    const QuadraticProgram& program = problem.program;
    Plan& plan = found.plan;
    found.points = points;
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
    if (!ConstValues(states, (H + 1) * E).allFinite())
      return Status::invalid("states must be finite");
    RETURN_IF_ERROR(problem.pose(states, cov, {reference}, nullptr, points));
    points.leftCols(E) = ConstRows(states, H + 1, E);
    points.bottomRightCorner(H, U) = ConstRows(controls, H, U);
    problem.covs.bottomRows(H).setZero();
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
    if (!reference.given() || targets <= 1 || (rank > 0 && reference.shape[rank - 1] == targets))
      return;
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
  Sqp sqp{problem};
  const Index budget, H = problem.sizes.H, E = problem.sizes.E, U = problem.sizes.U,
                      C = problem.sizes.C;
  /// Where each entry of a point is in the cost's target, or -1.
  const std::vector<Index> target_places = problem.running_cost().places_of_inputs(E + U);
  RowMatrix points = RowMatrix::Zero(H + 1, E + U), guess = RowMatrix::Zero(H, U);
  const RowMatrix no_gaps = RowMatrix::Zero(H, E);
  /// The best that this step has found, and the result of the last step that succeeded.
  struct {
    RowMatrix points, covs;
    Plan plan;
  } found{points, problem.covs, {}}, last;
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
  }
  s.has_guess = controls.given();
  s.has_last = false;
}

}  // namespace gaussprop
