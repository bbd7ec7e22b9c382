#include "loops.hpp"
#include "gaussprop/filter.hpp"

using namespace gaussprop;
using namespace gaussprop::c;

struct gaussprop_rollout {
  Rollout rollout;
  bool needs_controls;
};

struct gaussprop_objective {
  CostWorkspace workspace;
  bool needs_controls;
};

struct gaussprop_filter {
  Filter filter;
  bool needs_controls;
};

namespace {

ModelError model_error_of(unsigned flags) {
  return flags & GAUSSPROP_INDEPENDENT_ERROR ? ModelError::independent : ModelError::persistent;
}

}  // namespace

gaussprop_status gaussprop_rollout_create(const gaussprop_model* model,
                                          const gaussprop_model* policy, size_t steps,
                                          unsigned flags, gaussprop_rollout** rollout,
                                          gaussprop_error* error) {
  return c::create(rollout, {{"model", model}}, error, [&] {
    c::require_flags(flags, kSystemFlags | GAUSSPROP_INDEPENDENT_ERROR);
    return gaussprop_rollout{
        {system_of(model, policy, flags), c::count("steps", steps), model_error_of(flags)},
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
    return gaussprop_objective{{system_of(model, policy, flags), costs, c::count("steps", steps), 1,
                                model_error_of(flags)},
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
