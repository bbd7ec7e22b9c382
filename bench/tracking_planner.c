/* Our planner, through the C interface. Its settings are the iterations and the constraints'
 * penalty, each zero for the default. The task's folder holds the saved model, cost and limits. */
#include <gaussprop/gaussprop.h>
#include <stdio.h>
#include <string.h>

#include "tracking.h"

static gaussprop_planner* planner;
static double planned[LONGEST * U];
static gaussprop_plan plan = {.controls = planned};

static gaussprop_model* load(const char* name) {
  char path[4096];
  gaussprop_model* model;
  snprintf(path, sizeof path, "%s/%s", task.folder, name);
  gaussprop_model_load(path, &model, NULL);
  return model;
}

int start(const double* settings) {
  gaussprop_model *model = load("model"), *cost = load("cost");
  gaussprop_model* limits = load("limits");
  const double bounds[C] = {0}, probability[C] = {0.95, 0.95, 0.95, 0.95};
  const double penalty[C] = {settings[1], settings[1], settings[1], settings[1]};
  const gaussprop_planner_settings sizes = {
      .horizon = task.horizon, .iterations = settings[0], .lower = task.lower, .upper = task.upper};
  const gaussprop_planner_options options = {.rate_limits = task.rate_limits,
                                             .constraint_function = limits,
                                             .function_bounds = bounds,
                                             .function_probability = probability,
                                             .function_penalty = settings[1] > 0 ? penalty : NULL};
  gaussprop_planner_destroy(planner);
  const int failed =
      gaussprop_planner_create_with(model, cost, NULL, &sizes, &options, &planner, NULL);
  gaussprop_model_destroy(model);
  gaussprop_model_destroy(cost);
  gaussprop_model_destroy(limits);
  return failed || !limits;
}

int control(const double measured[E], const double previous[U], const double* reference,
            double controls[U]) {
  const gaussprop_step_inputs inputs = {.reference = reference, .previous_control = previous};
  if (gaussprop_planner_step_with(planner, measured, task.cov, &inputs, &plan, NULL)) return 1;
  memcpy(controls, plan.controls, U * sizeof(double));
  return 0;
}
