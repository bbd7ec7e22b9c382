#include "gaussprop/planner.hpp"

#include "loops.hpp"

using namespace gaussprop;
using namespace gaussprop::c;

struct gaussprop_planner {
  Planner planner;
};

namespace {

static_assert(GAUSSPROP_PLAN_CONVERGED == static_cast<int>(PlanStatus::converged) &&
              GAUSSPROP_PLAN_INFEASIBLE == static_cast<int>(PlanStatus::infeasible) &&
              GAUSSPROP_PLAN_ITERATION_LIMIT == static_cast<int>(PlanStatus::iteration_limit) &&
              GAUSSPROP_PLAN_STALLED == static_cast<int>(PlanStatus::stalled) &&
              GAUSSPROP_PLAN_WITHIN_MARGIN == static_cast<int>(PlanStatus::within_margin));

PlannerSettings settings_of(const gaussprop_planner_settings& given,
                            const gaussprop_planner_options& options,
                            const gaussprop_model* model) {
  const Index U = controls_of(model), C = count("settings->constraints", given.constraints);
  const bool has_function = options.constraint_function != nullptr;
  check_given({{"settings->lower", given.lower},
               {"settings->upper", given.upper},
               {"settings->constraint_matrix", given.constraint_matrix, C > 0},
               {"settings->constraint_bounds", given.constraint_bounds, C > 0},
               {"settings->constraint_probability", given.constraint_probability, C > 0},
               {"options->function_bounds", options.function_bounds, has_function},
               {"options->function_probability", options.function_probability, has_function}})
      .require();
  require_flags(given.flags, kSystemFlags | GAUSSPROP_OPEN_LOOP);
  PlannerSettings settings{
      count("settings->horizon", given.horizon), {given.lower, {U}}, {given.upper, {U}}};
  settings.iterations = count("settings->iterations", given.iterations);
  if (C > 0) {
    settings.constraints.push_back({{given.constraint_matrix, {C, model->piece.outputs()}},
                                    {given.constraint_bounds, {C}},
                                    {given.constraint_probability, {C}},
                                    optional_view(given.constraint_penalty, {C})});
  }
  if (has_function) {
    const Piece& function = options.constraint_function->piece;
    const Shape each{function.outputs()};
    settings.constraints.push_back({{},
                                    {options.function_bounds, each},
                                    {options.function_probability, each},
                                    optional_view(options.function_penalty, each),
                                    function});
  }
  settings.rate_limits = optional_view(options.rate_limits, {U});
  settings.rate_weights = optional_view(options.rate_weights, {U});
  settings.feedback = !(given.flags & GAUSSPROP_OPEN_LOOP);
  return settings;
}

}  // namespace

gaussprop_status gaussprop_planner_create_with(
    const gaussprop_model* model, const gaussprop_model* cost, const gaussprop_model* terminal_cost,
    const gaussprop_planner_settings* settings, const gaussprop_planner_options* options,
    gaussprop_planner** planner, gaussprop_error* error) {
  return create(planner, {{"model", model}, {"cost", cost}, {"settings", settings}}, error, [&] {
    return Planner(system_of(model, nullptr, settings->flags),
                   {cost->piece, optional_piece(terminal_cost)},
                   settings_of(*settings, options ? *options : gaussprop_planner_options{}, model));
  });
}

gaussprop_status gaussprop_planner_create(const gaussprop_model* model, const gaussprop_model* cost,
                                          const gaussprop_model* terminal_cost,
                                          const gaussprop_planner_settings* settings,
                                          gaussprop_planner** planner, gaussprop_error* error) {
  return gaussprop_planner_create_with(model, cost, terminal_cost, settings, nullptr, planner,
                                       error);
}

gaussprop_status gaussprop_planner_step_with(gaussprop_planner* planner, const double* mean,
                                             const double* cov, const gaussprop_step_inputs* inputs,
                                             gaussprop_plan* plan, gaussprop_error* error) {
  return run({{"planner", planner}, {"mean", mean}, {"cov", cov}, {"plan", plan}}, error, [&] {
    const gaussprop_step_inputs given = inputs ? *inputs : gaussprop_step_inputs{};
    const Status status = planner->planner.step(
        mean, cov,
        {given.reference, given.previous_control, given.lower, given.upper, given.bounds});
    if (!status.ok()) return status;
    const Plan& found = planner->planner.plan();
    copy_if_wanted(found.controls, plan->controls);
    copy_if_wanted(found.trajectory.means, plan->means);
    copy_if_wanted(found.trajectory.covs, plan->covs);
    plan->cost = found.cost;
    plan->violation = found.violation;
    plan->iterations = found.iterations;
    plan->converged = found.converged;
    return status;
  });
}

gaussprop_status gaussprop_planner_step(gaussprop_planner* planner, const double* mean,
                                        const double* cov, gaussprop_plan* plan,
                                        gaussprop_error* error) {
  return gaussprop_planner_step_with(planner, mean, cov, nullptr, plan, error);
}

gaussprop_status gaussprop_planner_report(const gaussprop_planner* planner,
                                          gaussprop_plan_status* status, double* gains,
                                          double* margins, double* excess, gaussprop_error* error) {
  return run({{"planner", planner}}, error, [&] {
    const Plan& found = planner->planner.plan();
    if (found.iterations == 0) return Status::invalid("the planner has not made a plan yet");
    if (status) *status = static_cast<gaussprop_plan_status>(found.status);
    copy_if_wanted(found.gains, gains);
    copy_if_wanted(found.margins, margins);
    copy_if_wanted(found.excess, excess);
    return Status();
  });
}

gaussprop_status gaussprop_planner_tighten(gaussprop_planner* planner, const double* states,
                                           const double* controls, const double* cov,
                                           const double* reference, double* margins, double* gains,
                                           double* covs, gaussprop_error* error) {
  return run({{"planner", planner}, {"states", states}, {"controls", controls}, {"cov", cov}},
             error, [&] {
               const Status status = planner->planner.tighten(states, controls, cov, reference);
               if (!status.ok()) return status;
               const Tightening& found = planner->planner.tightening();
               copy_if_wanted(found.margins, margins);
               copy_if_wanted(found.gains, gains);
               copy_if_wanted(found.covs, covs);
               return status;
             });
}

gaussprop_status gaussprop_planner_reset(gaussprop_planner* planner, const double* controls,
                                         gaussprop_error* error) {
  return run({{"planner", planner}}, error, [&] {
    planner->planner.reset(optional_view(controls, planner->planner.plan().controls.shape));
    return Status();
  });
}

void gaussprop_planner_destroy(gaussprop_planner* planner) { delete planner; }
