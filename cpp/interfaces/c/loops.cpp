#include <algorithm>

#include "boundary.hpp"
#include "gaussprop/filter.hpp"
#include "gaussprop/planner.hpp"

using namespace gaussprop;

struct gaussprop_rollout {
  Rollout rollout;
  bool needs_controls;
};

struct gaussprop_objective {
  CostWorkspace workspace;
  bool needs_controls;
};

struct gaussprop_planner {
  Planner planner;
};

struct gaussprop_filter {
  Filter filter;
  bool needs_controls;
};

namespace {

constexpr unsigned kSystemFlags = GAUSSPROP_NO_NOISE | GAUSSPROP_NEXT_STATE;

std::optional<Piece> optional_piece(const gaussprop_model* model) {
  return model ? std::optional(model->piece) : std::nullopt;
}

System system_of(const gaussprop_model* model, const gaussprop_model* policy, unsigned flags) {
  c::require_flags(flags, kSystemFlags);
  return {model->piece, optional_piece(policy), !(flags & GAUSSPROP_NEXT_STATE),
          !(flags & GAUSSPROP_NO_NOISE)};
}

ModelError model_error_of(unsigned flags) {
  return flags & GAUSSPROP_INDEPENDENT_ERROR ? ModelError::independent : ModelError::persistent;
}

Index controls_of(const gaussprop_model* model) {
  return std::max<Index>(model->piece.inputs() - model->piece.outputs(), 0);
}

PlannerSettings settings_of(const gaussprop_planner_settings& given, const gaussprop_model* model) {
  const Index U = controls_of(model), C = c::count("settings->constraints", given.constraints);
  c::check_given({{"settings->lower", given.lower},
                  {"settings->upper", given.upper},
                  {"settings->constraint_matrix", given.constraint_matrix, C > 0},
                  {"settings->constraint_bounds", given.constraint_bounds, C > 0},
                  {"settings->constraint_probability", given.constraint_probability, C > 0},
                  {"settings->constraint_penalty", given.constraint_penalty, C > 0}})
      .require();
  PlannerSettings settings{
      c::count("settings->horizon", given.horizon), {given.lower, {U}}, {given.upper, {U}}};
  if (given.iterations > 0)
    settings.iterations = c::count("settings->iterations", given.iterations);
  if (C > 0) {
    settings.constraints = {{given.constraint_matrix, {C, model->piece.outputs()}},
                            {given.constraint_bounds, {C}},
                            {given.constraint_probability, {C}},
                            {given.constraint_penalty, {C}}};
  }
  return settings;
}

void copy_if_wanted(const ArrayView& values, double* out) {
  if (out) std::copy(values.begin(), values.end(), out);
}

}  // namespace

gaussprop_status gaussprop_rollout_create(const gaussprop_model* model,
                                          const gaussprop_model* policy, size_t steps,
                                          unsigned flags, gaussprop_rollout** rollout,
                                          gaussprop_error* error) {
  return c::create(rollout, {{"model", model}}, error, [&] {
    c::require_flags(flags, kSystemFlags | GAUSSPROP_INDEPENDENT_ERROR);
    return gaussprop_rollout{{system_of(model, policy, flags & kSystemFlags),
                              c::count("steps", steps), model_error_of(flags)},
                             !policy && controls_of(model) > 0 && steps > 0};
  });
}

gaussprop_status gaussprop_rollout_run(gaussprop_rollout* rollout, const double* mean,
                                       const double* cov, const double* controls, double* means,
                                       double* covs, gaussprop_error* error) {
  return c::run({{"rollout", rollout},
                 {"mean", mean},
                 {"cov", cov},
                 {"controls", controls, rollout && rollout->needs_controls},
                 {"means", means},
                 {"covs", covs}},
                error, [&] { return rollout->rollout.run(mean, cov, controls, {means, covs}); });
}

void gaussprop_rollout_destroy(gaussprop_rollout* rollout) { delete rollout; }

gaussprop_status gaussprop_objective_create(const gaussprop_model* model,
                                            const gaussprop_model* policy,
                                            const gaussprop_model* cost,
                                            const gaussprop_model* terminal_cost, size_t steps,
                                            unsigned flags, gaussprop_objective** objective,
                                            gaussprop_error* error) {
  return c::create(objective, {{"model", model}, {"cost", cost}}, error, [&] {
    c::require_flags(flags, kSystemFlags | GAUSSPROP_INDEPENDENT_ERROR);
    const Costs costs{cost->piece, optional_piece(terminal_cost)};
    return gaussprop_objective{{system_of(model, policy, flags & kSystemFlags), costs,
                                c::count("steps", steps), 1, model_error_of(flags)},
                               !policy && controls_of(model) > 0 && steps > 0};
  });
}

gaussprop_status gaussprop_objective_evaluate(gaussprop_objective* objective, const double* mean,
                                              const double* cov, const double* controls,
                                              double* cost, double* wrt_controls, double* wrt_mean,
                                              double* wrt_cov, gaussprop_error* error) {
  return c::run({{"objective", objective},
                 {"mean", mean},
                 {"cov", cov},
                 {"controls", controls, objective && objective->needs_controls},
                 {"cost", cost}},
                error, [&] {
                  return objective->workspace.evaluate(mean, cov, controls, *cost,
                                                       {wrt_controls, wrt_mean, wrt_cov});
                });
}

void gaussprop_objective_destroy(gaussprop_objective* objective) { delete objective; }

gaussprop_status gaussprop_planner_create(const gaussprop_model* model, const gaussprop_model* cost,
                                          const gaussprop_model* terminal_cost,
                                          const gaussprop_planner_settings* settings,
                                          gaussprop_planner** planner, gaussprop_error* error) {
  return c::create(planner, {{"model", model}, {"cost", cost}, {"settings", settings}}, error, [&] {
    return Planner(system_of(model, nullptr, settings->flags),
                   {cost->piece, optional_piece(terminal_cost)}, settings_of(*settings, model));
  });
}

gaussprop_status gaussprop_planner_step(gaussprop_planner* planner, const double* mean,
                                        const double* cov, gaussprop_plan* plan,
                                        gaussprop_error* error) {
  return c::run({{"planner", planner}, {"mean", mean}, {"cov", cov}, {"plan", plan}}, error, [&] {
    const Status status = planner->planner.step(mean, cov);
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

gaussprop_status gaussprop_planner_reset(gaussprop_planner* planner, const double* controls,
                                         gaussprop_error* error) {
  return c::run({{"planner", planner}}, error, [&] {
    planner->planner.reset(c::optional_view(controls, planner->planner.plan().controls.shape));
    return Status();
  });
}

void gaussprop_planner_destroy(gaussprop_planner* planner) { delete planner; }

gaussprop_status gaussprop_filter_create(const gaussprop_model* transition,
                                         const gaussprop_model* observation, const double* mean,
                                         const double* cov, unsigned flags,
                                         gaussprop_filter** filter, gaussprop_error* error) {
  return c::create(
      filter,
      {{"transition", transition}, {"observation", observation}, {"mean", mean}, {"cov", cov}},
      error, [&] {
        c::require_flags(flags, GAUSSPROP_NEXT_STATE | GAUSSPROP_INDEPENDENT_ERROR);
        const Index E = transition->piece.outputs();
        const StateSpace space{transition->piece, observation->piece,
                               !(flags & GAUSSPROP_NEXT_STATE), model_error_of(flags)};
        return gaussprop_filter{{space, {mean, {E}}, {cov, {E, E}}}, controls_of(transition) > 0};
      });
}

gaussprop_status gaussprop_filter_step(gaussprop_filter* filter, const double* measurement,
                                       const double* control, gaussprop_error* error) {
  return c::run({{"filter", filter}, {"control", control, filter && filter->needs_controls}}, error,
                [&] { return filter->filter.step(measurement, control); });
}

gaussprop_status gaussprop_filter_state(const gaussprop_filter* filter, double* mean, double* cov,
                                        double* log_likelihood, gaussprop_error* error) {
  return c::run({{"filter", filter}}, error, [&] {
    copy_if_wanted(filter->filter.mean(), mean);
    copy_if_wanted(filter->filter.cov(), cov);
    if (log_likelihood) *log_likelihood = filter->filter.log_likelihood();
    return Status();
  });
}

gaussprop_status gaussprop_filter_reset(gaussprop_filter* filter, const double* mean,
                                        const double* cov, gaussprop_error* error) {
  return c::run({{"filter", filter}, {"mean", mean}, {"cov", cov}}, error,
                [&] { return filter->filter.reset(mean, cov); });
}

void gaussprop_filter_destroy(gaussprop_filter* filter) { delete filter; }
