#ifndef GAUSSPROP_GAUSSPROP_H
#define GAUSSPROP_GAUSSPROP_H

/* The C interface.
 *
 * Arrays are contiguous row-major doubles that the caller owns, and none is kept. A model has D
 * inputs and E outputs. In a loop, the state has E entries, the controls U and a measurement M, and
 * there are H steps.
 *
 * A call that can fail returns a status, and writes its message to `error` unless that is null. No
 * exception leaves the library. A call that makes a handle sets it to null if it fails. Each handle
 * keeps what it needs of those that it was made from, so they may be destroyed in any order, and
 * destroying null does nothing. Threads may share a model; any other handle has one owner.
 *
 * Calls marked "Real-time" allocate nothing, lock nothing, make no system call and start no thread,
 * whether they succeed or fail, and the sizes alone bound their work. After a failure their output
 * arrays hold nothing of use, and their handle goes on as if the call had not been made.
 */

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum gaussprop_status {
  GAUSSPROP_OK = 0,
  GAUSSPROP_INVALID_ARGUMENT = 1, /* A damaged file is one too. */
  GAUSSPROP_FILE_ERROR = 2,
  GAUSSPROP_OUT_OF_MEMORY = 3,
  GAUSSPROP_INTERNAL_ERROR = 4
} gaussprop_status;

/* Names the argument and the cause. It is written only on failure. */
typedef struct gaussprop_error {
  char message[512];
} gaussprop_error;

/* Combine these with |. Zero gives Python's defaults. A call refuses a flag that it does not list.
 */
enum {
  GAUSSPROP_NO_NOISE = 1,          /* Leave the models' noise out of the covariances. */
  GAUSSPROP_NO_SHORTCUTS = 2,      /* Run the plain loop over all pairs of points. */
  GAUSSPROP_NEXT_STATE = 4,        /* The model gives the next state, rather than the change. */
  GAUSSPROP_INDEPENDENT_ERROR = 8, /* Draw the model's error afresh at each step. */
  GAUSSPROP_OPEN_LOOP = 16         /* Plan as if no later control could answer what happens. */
};

/* The library's version, as in "1.2.3". */
const char* gaussprop_version(void);

/* Models ---------------------------------------------------------------------------------------*/

/* A Gaussian process, or any other piece: a model of dynamics, a policy or a cost. */
typedef struct gaussprop_model gaussprop_model;

/* Any saved Gaussian process or piece. An online model is taken as it stood. */
gaussprop_status gaussprop_model_load(const char* path, gaussprop_model** model,
                                      gaussprop_error* error);
gaussprop_status gaussprop_model_save(const gaussprop_model* model, const char* path,
                                      gaussprop_error* error);

/* An exact Gaussian process from inputs (n, D), targets (n, E), lengthscales (E, D), and
 * signal_std, noise_std and prior_mean (E,). The last may be null, for zeros. */
gaussprop_status gaussprop_model_gaussian_process(size_t n, size_t D, size_t E,
                                                  const double* inputs, const double* targets,
                                                  const double* lengthscales,
                                                  const double* signal_std, const double* noise_std,
                                                  const double* prior_mean, gaussprop_model** model,
                                                  gaussprop_error* error);

/* matrix (E, D) times x, plus offset (E,), plus noise of noise_std (E,). Those two may be null. */
gaussprop_status gaussprop_model_linear(size_t D, size_t E, const double* matrix,
                                        const double* offset, const double* noise_std,
                                        gaussprop_model** model, gaussprop_error* error);

/* q = (x - target)' weights (x - target), for target (D,) and weights (D, D). */
gaussprop_status gaussprop_model_quadratic_cost(size_t D, const double* target,
                                                const double* weights, gaussprop_model** model,
                                                gaussprop_error* error);

/* 1 - exp(-q / 2). */
gaussprop_status gaussprop_model_saturating_cost(size_t D, const double* target,
                                                 const double* weights, gaussprop_model** model,
                                                 gaussprop_error* error);

/* D and E, or zero for null. */
size_t gaussprop_model_inputs(const gaussprop_model* model);
size_t gaussprop_model_outputs(const gaussprop_model* model);

void gaussprop_model_destroy(gaussprop_model* model);

/* Propagation ----------------------------------------------------------------------------------*/

/* The moments of f(x) for a Gaussian x. */
typedef struct gaussprop_moments {
  double* mean;      /* (E,). */
  double* cov;       /* (E, E). */
  double* cross_cov; /* (D, E): cov(x, f(x)). */
} gaussprop_moments;

/* The moment's axes come first. Derivatives by the covariance are symmetric in their last two. */
typedef struct gaussprop_jacobians {
  double* mean_wrt_mean;      /* (E, D). */
  double* mean_wrt_cov;       /* (E, D, D). */
  double* cov_wrt_mean;       /* (E, E, D). */
  double* cov_wrt_cov;        /* (E, E, D, D). */
  double* cross_cov_wrt_mean; /* (D, E, D). */
  double* cross_cov_wrt_cov;  /* (D, E, D, D). */
} gaussprop_jacobians;

/* One caller's scratch memory for one model. */
typedef struct gaussprop_workspace gaussprop_workspace;

/* Flags: GAUSSPROP_NO_NOISE and, for a Gaussian process, GAUSSPROP_NO_SHORTCUTS. */
gaussprop_status gaussprop_workspace_create(const gaussprop_model* model, unsigned flags,
                                            gaussprop_workspace** workspace,
                                            gaussprop_error* error);

/* Real-time. The input has `mean` (D,) and `cov` (D, D), which may be singular. */
gaussprop_status gaussprop_propagate(gaussprop_workspace* workspace, const double* mean,
                                     const double* cov, const gaussprop_moments* moments,
                                     gaussprop_error* error);

/* Real-time. */
gaussprop_status gaussprop_propagate_with_jacobians(gaussprop_workspace* workspace,
                                                    const double* mean, const double* cov,
                                                    const gaussprop_moments* moments,
                                                    const gaussprop_jacobians* jacobians,
                                                    gaussprop_error* error);

void gaussprop_workspace_destroy(gaussprop_workspace* workspace);

/* Rollouts -------------------------------------------------------------------------------------*/

typedef struct gaussprop_rollout gaussprop_rollout;

/* `model` takes the state and then the controls. `policy` takes the state and gives the controls,
 * or is null. Flags: GAUSSPROP_NO_NOISE, GAUSSPROP_NEXT_STATE and GAUSSPROP_INDEPENDENT_ERROR. */
gaussprop_status gaussprop_rollout_create(const gaussprop_model* model,
                                          const gaussprop_model* policy, size_t steps,
                                          unsigned flags, gaussprop_rollout** rollout,
                                          gaussprop_error* error);

/* Real-time. From `mean` (E,) and `cov` (E, E) under `controls` (H, U), fills `means` (H + 1, E)
 * and `covs` (H + 1, E, E). `controls` may be null if there are none, or there is a policy. */
gaussprop_status gaussprop_rollout_run(gaussprop_rollout* rollout, const double* mean,
                                       const double* cov, const double* controls, double* means,
                                       double* covs, gaussprop_error* error);

void gaussprop_rollout_destroy(gaussprop_rollout* rollout);

/* The expected cost of a rollout, and its gradient. */
typedef struct gaussprop_objective gaussprop_objective;

/* `cost` is paid after each step. It takes the new state, or that and the control that led to it.
 * `terminal_cost` is paid once more on the last state, or is null. The flags are those of
 * gaussprop_rollout_create. */
gaussprop_status gaussprop_objective_create(const gaussprop_model* model,
                                            const gaussprop_model* policy,
                                            const gaussprop_model* cost,
                                            const gaussprop_model* terminal_cost, size_t steps,
                                            unsigned flags, gaussprop_objective** objective,
                                            gaussprop_error* error);

/* Real-time. Takes what gaussprop_rollout_run does. Any of the gradients, which have the shapes of
 * `controls`, `mean` and `cov`, may be null. */
gaussprop_status gaussprop_objective_evaluate(gaussprop_objective* objective, const double* mean,
                                              const double* cov, const double* controls,
                                              double* cost, double* wrt_controls, double* wrt_mean,
                                              double* wrt_cov, gaussprop_error* error);

void gaussprop_objective_destroy(gaussprop_objective* objective);

/* Planning -------------------------------------------------------------------------------------*/

/* Start from all zeros. */
typedef struct gaussprop_planner_settings {
  size_t horizon;      /* H. */
  size_t iterations;   /* The most iterations in one step, or zero for the default. */
  const double* lower; /* (U,), the least controls. They may be infinite. */
  const double* upper; /* (U,). */
  unsigned flags;      /* GAUSSPROP_NO_NOISE, GAUSSPROP_NEXT_STATE and GAUSSPROP_OPEN_LOOP. */
  /* Chance constraints: each row of the matrix times the state should stay below its bound. */
  size_t constraints;
  const double* constraint_matrix; /* (constraints, E). The rest have one entry for each. */
  const double* constraint_bounds;
  const double* constraint_probability; /* From 0.5 to below 1. */
  const double* constraint_penalty; /* Null, or for soft ones the cost of a unit excess squared. */
} gaussprop_planner_settings;

/* More that a planner may be given. Leave null what it does not need. */
typedef struct gaussprop_planner_options {
  const double* rate_limits;  /* (U,), the largest change of each control in one step. */
  const double* rate_weights; /* (U,), the cost of a change per unit squared. */
  /* Chance constraints on the outputs of a piece that takes the state, or the state and controls.
   * They follow those of the matrix, and there are C of both together. */
  const gaussprop_model* constraint_function;
  const double* function_bounds; /* This and the next two are as for the matrix. */
  const double* function_probability;
  const double* function_penalty;
} gaussprop_planner_options;

/* What holds for one step alone. Leave null what does not change. */
typedef struct gaussprop_step_inputs {
  /* (H, the entries of the cost's target). It replaces that target at each step. */
  const double* reference;
  /* (U,), the controls applied last. The default is the first row of the last plan, if any. */
  const double* previous_control;
  const double* lower;  /* (H, U). */
  const double* upper;  /* (H, U). */
  const double* bounds; /* (H, C), those of the chance constraints. */
} gaussprop_step_inputs;

/* Set the arrays, any of which may be null. A step fills them and the rest. */
typedef struct gaussprop_plan {
  double* controls; /* (H, U). The first row is the one to apply. */
  double* means;    /* (H + 1, E). */
  double* covs;     /* (H + 1, E, E). */
  double cost;      /* With that of the rates, and the penalties of soft constraints. */
  double violation; /* The largest excess over a constraint's bound. */
  size_t iterations;
  int converged;
} gaussprop_plan;

typedef enum gaussprop_plan_status {
  GAUSSPROP_PLAN_CONVERGED = 0,  /* The plan keeps its constraints, and is a local minimum. */
  GAUSSPROP_PLAN_INFEASIBLE = 1, /* No plan nearby keeps them, and this one exceeds them least. */
  GAUSSPROP_PLAN_ITERATION_LIMIT = 2, /* The budget ran out first. */
  GAUSSPROP_PLAN_STALLED = 3,         /* No step lowers the cost, although one should. */
  GAUSSPROP_PLAN_WITHIN_MARGIN = 4    /* As converged, but a constraint gives up some margin. */
} gaussprop_plan_status;

typedef struct gaussprop_planner gaussprop_planner;

/* The costs are those of gaussprop_objective_create. */
gaussprop_status gaussprop_planner_create(const gaussprop_model* model, const gaussprop_model* cost,
                                          const gaussprop_model* terminal_cost,
                                          const gaussprop_planner_settings* settings,
                                          gaussprop_planner** planner, gaussprop_error* error);
gaussprop_status gaussprop_planner_create_with(const gaussprop_model* model,
                                               const gaussprop_model* cost,
                                               const gaussprop_model* terminal_cost,
                                               const gaussprop_planner_settings* settings,
                                               const gaussprop_planner_options* options,
                                               gaussprop_planner** planner, gaussprop_error* error);

/* Real-time. Plans from the state, starting with the last plan moved on by one step. After a
 * failure, such as a state that is NaN, `plan` is as it was. */
gaussprop_status gaussprop_planner_step(gaussprop_planner* planner, const double* mean,
                                        const double* cov, gaussprop_plan* plan,
                                        gaussprop_error* error);
gaussprop_status gaussprop_planner_step_with(gaussprop_planner* planner, const double* mean,
                                             const double* cov, const gaussprop_step_inputs* inputs,
                                             gaussprop_plan* plan, gaussprop_error* error);

/* Real-time. Copies out more of the last plan: its status, its feedback gains (H, U, E), and each
 * constraint's margin and excess (H, C). Any of the four may be null. */
gaussprop_status gaussprop_planner_report(const gaussprop_planner* planner,
                                          gaussprop_plan_status* status, double* gains,
                                          double* margins, double* excess, gaussprop_error* error);

/* Real-time. For another solver's plan of `states` (H + 1, E) and `controls` (H, U), which starts
 * with the covariance `cov`, sets the margins (H, C), gains (H, U, E) and covariances (H + 1, E,
 * E). Those three and `reference` may be null. The planner's own plan stays as it is. */
gaussprop_status gaussprop_planner_tighten(gaussprop_planner* planner, const double* states,
                                           const double* controls, const double* cov,
                                           const double* reference, double* margins, double* gains,
                                           double* covs, gaussprop_error* error);

/* Forgets the last plan. The next step starts with `controls` (H, U) or, for null, with those
 * nearest to zero. */
gaussprop_status gaussprop_planner_reset(gaussprop_planner* planner, const double* controls,
                                         gaussprop_error* error);

void gaussprop_planner_destroy(gaussprop_planner* planner);

/* Filtering ------------------------------------------------------------------------------------*/

typedef struct gaussprop_filter gaussprop_filter;

/* `transition` takes the state and the controls, and `observation` the state. The filter starts at
 * `mean` (E,) and `cov` (E, E). Flags: GAUSSPROP_NEXT_STATE and GAUSSPROP_INDEPENDENT_ERROR. */
gaussprop_status gaussprop_filter_create(const gaussprop_model* transition,
                                         const gaussprop_model* observation, const double* mean,
                                         const double* cov, unsigned flags,
                                         gaussprop_filter** filter, gaussprop_error* error);

/* Real-time. Moves on under `control` (U,), and then takes in `measurement` (M,) unless that is
 * null. An entry that is NaN is missing. */
gaussprop_status gaussprop_filter_step(gaussprop_filter* filter, const double* measurement,
                                       const double* control, gaussprop_error* error);

/* Real-time. Copies out the estimate, and the log likelihood of all measurements since the start.
 * Any of the three may be null. */
gaussprop_status gaussprop_filter_state(const gaussprop_filter* filter, double* mean, double* cov,
                                        double* log_likelihood, gaussprop_error* error);

/* Real-time. Starts again. */
gaussprop_status gaussprop_filter_reset(gaussprop_filter* filter, const double* mean,
                                        const double* cov, gaussprop_error* error);

void gaussprop_filter_destroy(gaussprop_filter* filter);

/* Online learning ------------------------------------------------------------------------------*/

/* A model that learns as the machine runs: a model of dynamics, or an exact Gaussian process. */
typedef struct gaussprop_online gaussprop_online;

/* It keeps at most `capacity` informative points, ignores glitches, and forgets what new data
 * contradicts. For a model of dynamics, a capacity of zero gives the default. */
gaussprop_status gaussprop_online_create(const gaussprop_model* model, size_t capacity,
                                         gaussprop_online** online, gaussprop_error* error);

/* A Gaussian process that keeps its newest `capacity` points, whatever they are. */
gaussprop_status gaussprop_online_create_window(const gaussprop_model* model, size_t capacity,
                                                gaussprop_online** online, gaussprop_error* error);

/* The whole state of an online model, so that it carries on exactly. */
gaussprop_status gaussprop_online_load(const char* path, gaussprop_online** online,
                                       gaussprop_error* error);
gaussprop_status gaussprop_online_save(const gaussprop_online* online, const char* path,
                                       gaussprop_error* error);

typedef enum gaussprop_step_outcome {
  GAUSSPROP_STEP_LEARNED = 0, /* It made the model more certain. */
  GAUSSPROP_STEP_KNOWN = 1,   /* The model already predicts such steps as well as it can. */
  GAUSSPROP_STEP_IGNORED = 2, /* It is not finite, or is an outlier, or follows one. */
  GAUSSPROP_STEP_CHANGED = 3  /* It completed the evidence that the machine has changed. */
} gaussprop_step_outcome;

/* Real-time, for a model of dynamics. Learns from the measured `state` (E,), the `control` (U,)
 * that was applied, and the measured `next_state` (E,). `outcome` may be null, and so may `control`
 * if there are no controls. */
gaussprop_status gaussprop_online_observe(gaussprop_online* online, const double* state,
                                          const double* control, const double* next_state,
                                          gaussprop_step_outcome* outcome, gaussprop_error* error);

/* Real-time, for a Gaussian process. Offers it `input` (D,) with `target` (E,). */
gaussprop_status gaussprop_online_add(gaussprop_online* online, const double* input,
                                      const double* target, gaussprop_error* error);

/* Real-time, for a Gaussian process. Points count from the oldest, or from the newest if `index` is
 * negative. */
gaussprop_status gaussprop_online_drop(gaussprop_online* online, ptrdiff_t index,
                                       gaussprop_error* error);

/* Real-time. The points held, or zero for null. */
size_t gaussprop_online_size(const gaussprop_online* online);

/* A model that follows later updates, as does whatever is made from it. None of them may be in use
 * during an update. */
gaussprop_status gaussprop_online_current(const gaussprop_online* online, gaussprop_model** model,
                                          gaussprop_error* error);

/* A copy of the model as it stands. */
gaussprop_status gaussprop_online_snapshot(const gaussprop_online* online, gaussprop_model** model,
                                           gaussprop_error* error);

void gaussprop_online_destroy(gaussprop_online* online);

#ifdef __cplusplus
}
#endif

#endif
