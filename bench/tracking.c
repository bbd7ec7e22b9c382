/* What tracking.py calls in a compiled controller. */
#include "tracking.h"

#include <stdio.h>
#include <string.h>

#include "../examples/embed/latency.h"

struct Task task;

/* `numbers` has the task's arrays, one after another, and then the controller's settings. */
int prepare(int horizon, const double* numbers, const char* folder) {
  task.horizon = horizon;
  memcpy(task.lower, numbers, sizeof task.lower);
  memcpy(task.upper, numbers + U, sizeof task.upper);
  memcpy(task.rate_limits, numbers + 2 * U, sizeof task.rate_limits);
  memcpy(task.cov, numbers + 3 * U, sizeof task.cov);
  snprintf(task.folder, sizeof task.folder, "%s", folder);
  return horizon > LONGEST || start(numbers + 3 * U + E * E);
}

/* Times `control` on each row of `given`, which holds its three arguments one after another. */
int replay(int steps, const double* given, double* controls, double* seconds) {
  for (int k = 0; k < steps; ++k, given += (1 + task.horizon) * P) {
    const double before = now();
    if (control(given, given + E, given + P, controls + k * U)) return 1;
    seconds[k] = now() - before;
  }
  return 0;
}
