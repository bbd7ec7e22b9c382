/* realtime MODEL: makes every real-time call, from its very first use, on ordinary, far, wide and
 * invalid inputs. Prints a line for each: its name, successes, allocations, locks and threads.
 *
 * Meanwhile the kernel ends the process at any system call. `realtime MODEL call` makes one, to
 * show that it does. */
#include <gaussprop/gaussprop.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "counters.h"

enum { MOST = 1 << 20, STEPS = 3, CASES = 5 };

static gaussprop_error error;
static double mean[64], cov[64 * 64], state_cov[64 * 64], ones[64], lower[64], eye[64 * 64];
static double out[9][MOST];

static void check(gaussprop_status status) {
  if (status == GAUSSPROP_OK) return;
  fprintf(stderr, "%s\n", error.message);
  exit(1);
}

static void set_diagonal(double* matrix, size_t size, double value) {
  for (size_t k = 0; k < size; ++k) matrix[k * size + k] = value;
}

static void allow_only_write_and_exit(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
    perror("seccomp");
    exit(1);
  }
}

static void print(const char* name, long successes, const long before[3]) {
  char line[200];
  const int length = snprintf(line, sizeof line, "%s %ld %ld %ld %ld\n", name, successes,
                              allocations - before[0], locks - before[1], threads - before[2]);
  if (write(STDOUT_FILENO, line, length) != length) _exit(1);
}

static void set_input(int which, size_t D, size_t E) {
  const double means[CASES] = {0.1, 0.2, 1e3, 0, 0}, variances[CASES] = {0.01, 0, 0.1, 1e4, -1};
  for (size_t d = 0; d < D; ++d) mean[d] = means[which];
  set_diagonal(cov, D, variances[which]);
  set_diagonal(state_cov, E, variances[which]);
}

#define COUNT(name, call)                                 \
  do {                                                    \
    const long before[3] = {allocations, locks, threads}; \
    long successes = 0;                                   \
    for (int which = 0; which < CASES; ++which) {         \
      set_input(which, D, E);                             \
      successes += (call) == GAUSSPROP_OK;                \
    }                                                     \
    print(name, successes, before);                       \
  } while (0)

/* A machine whose every state drifts: the model sees the change, and then fills up with points. */
static gaussprop_status observe_drift(gaussprop_online* online, size_t D, size_t E) {
  static unsigned seed = 1;
  double now[64], next[64];
  for (int step = 0; step < 40; ++step) {
    for (size_t d = 0; d < D; ++d) now[d] = (seed = 69069 * seed + 1) / 1e9 + mean[d];
    for (size_t e = 0; e < E; ++e) next[e] = now[e] + 30;
    const gaussprop_status status =
        gaussprop_online_observe(online, now, now + E, next, NULL, &error);
    if (status != GAUSSPROP_OK) return status;
  }
  return GAUSSPROP_OK;
}

int main(int argc, char** argv) {
  const long start[3] = {allocations, locks, threads};
  gaussprop_model *model, *cost, *sensor, *policy, *current;
  check(gaussprop_model_load(argv[1], &model, &error));
  const size_t D = gaussprop_model_inputs(model), E = gaussprop_model_outputs(model);
  for (size_t d = 0; d < D; ++d) ones[d] = 1, lower[d] = -1;
  set_diagonal(eye, E, 1);
  check(gaussprop_model_saturating_cost(E, ones, eye, &cost, &error));
  check(gaussprop_model_linear(E, E, eye, NULL, ones, &sensor, &error));
  check(gaussprop_model_linear(E, D - E, eye, NULL, NULL, &policy, &error));

  const double probability = 0.9;
  const gaussprop_planner_settings settings = {STEPS, 4,    lower, ones,         0,
                                               1,     ones, lower, &probability, ones};
  gaussprop_workspace *workspace, *following = NULL;
  gaussprop_rollout *persistent, *independent;
  gaussprop_objective *open_loop, *closed_loop;
  gaussprop_planner *planner, *tracker, *blind, *following_planner = NULL;
  gaussprop_filter* filter;
  gaussprop_online *online, *window;
  gaussprop_filter* following_filter = NULL;
  check(gaussprop_workspace_create(model, 0, &workspace, &error));
  check(gaussprop_rollout_create(model, policy, STEPS, 0, &persistent, &error));
  check(gaussprop_rollout_create(model, NULL, STEPS, GAUSSPROP_INDEPENDENT_ERROR, &independent,
                                 &error));
  check(gaussprop_objective_create(model, NULL, cost, cost, STEPS, 0, &open_loop, &error));
  check(gaussprop_objective_create(model, policy, cost, NULL, STEPS, 0, &closed_loop, &error));
  check(gaussprop_planner_create(model, cost, NULL, &settings, &planner, &error));
  const gaussprop_planner_options options = {ones, ones, cost, ones, &probability, NULL};
  const gaussprop_step_inputs inputs = {.reference = eye, .previous_control = ones};
  check(gaussprop_planner_create_with(model, cost, cost, &settings, &options, &tracker, &error));
  gaussprop_planner_settings without_feedback = settings;
  without_feedback.flags = GAUSSPROP_OPEN_LOOP;
  without_feedback.constraint_penalty = NULL;
  check(gaussprop_planner_create(model, cost, NULL, &without_feedback, &blind, &error));
  check(gaussprop_filter_create(model, sensor, mean, eye, 0, &filter, &error));
  /* This is two points more than the largest model in the tests, which then starts to forget. */
  const int is_process = gaussprop_online_create_window(model, 602, &window, NULL) == GAUSSPROP_OK;
  if (gaussprop_online_create(model, is_process ? 602 : 0, &online, NULL) == GAUSSPROP_OK) {
    check(gaussprop_online_current(online, &current, &error));
    check(gaussprop_workspace_create(current, 0, &following, &error));
    check(gaussprop_filter_create(current, sensor, mean, eye, 0, &following_filter, &error));
    check(gaussprop_planner_create(current, cost, NULL, &settings, &following_planner, &error));
  }
  const gaussprop_moments moments = {out[0], out[1], out[2]};
  const gaussprop_jacobians jacobians = {out[3], out[4], out[5], out[6], out[7], out[8]};
  gaussprop_plan plan = {.controls = out[0], .means = out[1], .covs = out[2]};

  allow_only_write_and_exit();
  if (argc > 2) syscall(SYS_getppid);
  print("setup", 1, start);
  COUNT("propagate", gaussprop_propagate(workspace, mean, cov, &moments, &error));
  COUNT("jacobians",
        gaussprop_propagate_with_jacobians(workspace, mean, cov, &moments, &jacobians, &error));
  COUNT("persistent_rollout",
        gaussprop_rollout_run(persistent, mean, state_cov, NULL, out[0], out[1], &error));
  COUNT("independent_rollout",
        gaussprop_rollout_run(independent, mean, state_cov, ones, out[0], out[1], &error));
  COUNT("open_loop_gradient", gaussprop_objective_evaluate(open_loop, mean, state_cov, ones, out[0],
                                                           out[1], out[2], out[3], &error));
  COUNT("closed_loop_gradient", gaussprop_objective_evaluate(closed_loop, mean, state_cov, NULL,
                                                             out[0], NULL, out[2], out[3], &error));
  COUNT("planner_step", gaussprop_planner_step(planner, mean, state_cov, &plan, &error));
  COUNT("planner_step_with",
        gaussprop_planner_step_with(tracker, mean, state_cov, &inputs, &plan, &error));
  COUNT("open_loop_step", gaussprop_planner_step(blind, mean, state_cov, &plan, &error));
  COUNT("planner_report", gaussprop_planner_report(tracker, NULL, out[0], out[1], out[2], &error));
  COUNT("planner_tighten", gaussprop_planner_tighten(tracker, eye, eye, state_cov, NULL, out[0],
                                                     out[1], out[2], &error));
  COUNT("filter_reset", gaussprop_filter_reset(filter, mean, state_cov, &error));
  COUNT("filter_step", gaussprop_filter_step(filter, which == 1 ? NULL : mean, ones, &error));
  COUNT("filter_state", gaussprop_filter_state(filter, out[0], out[1], out[2], &error));
  if (is_process) {
    COUNT("window_add", gaussprop_online_add(window, mean, ones, &error));
    COUNT("online_add", gaussprop_online_add(online, mean, ones, &error));
    COUNT("online_drop", gaussprop_online_drop(online, which < 4 ? 1 - which : 999, &error));
  }
  if (online) {
    COUNT("planner_before_update",
          gaussprop_planner_step(following_planner, mean, state_cov, &plan, &error));
    COUNT("filter_before_update", gaussprop_filter_step(following_filter, ones, ones, &error));
    if (!is_process) COUNT("online_observe", observe_drift(online, D, E));
    COUNT("planner_after_update",
          gaussprop_planner_step(following_planner, mean, state_cov, &plan, &error));
    COUNT("filter_after_update", gaussprop_filter_step(following_filter, ones, ones, &error));
    COUNT("online_jacobians",
          gaussprop_propagate_with_jacobians(following, mean, cov, &moments, &jacobians, &error));
  }
  _exit(0);
}
