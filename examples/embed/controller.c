/* Times propagation with Jacobians through a saved model, at mean 0 and covariance 0.1 I. */
#include <gaussprop/gaussprop.h>
#include <stdio.h>
#include <stdlib.h>

#include "latency.h"

static gaussprop_error error;

static void check(gaussprop_status status) {
  if (status == GAUSSPROP_OK) return;
  fprintf(stderr, "controller: %s\n", error.message);
  exit(1);
}

/* The arrays last as long as the program. */
static double* zeros(size_t count) {
  double* values = calloc(count, sizeof *values);
  if (values) return values;
  fprintf(stderr, "controller: there is no memory for %zu numbers\n", count);
  exit(1);
}

int main(int argc, char** argv) {
  const size_t steps = argc == 3 ? parse_count(argv[2]) : 0;
  if (steps == 0) {
    fprintf(stderr, "usage: controller MODEL STEPS, where STEPS is a positive integer\n");
    return 2;
  }

  gaussprop_model* model;
  gaussprop_workspace* workspace;
  check(gaussprop_model_load(argv[1], &model, &error));
  check(gaussprop_workspace_create(model, 0, &workspace, &error));
  const size_t D = gaussprop_model_inputs(model), E = gaussprop_model_outputs(model);
  double *mean = zeros(D), *cov = zeros(D * D), *times = zeros(steps);
  for (size_t d = 0; d < D; ++d) cov[d * D + d] = 0.1;
  const gaussprop_moments moments = {zeros(E), zeros(E * E), zeros(D * E)};
  const gaussprop_jacobians jacobians = {zeros(E * D),     zeros(E * D * D),
                                         zeros(E * E * D), zeros(E * E * D * D),
                                         zeros(D * E * D), zeros(D * E * D * D)};

  for (size_t step = 0; step < steps; ++step) {
    const double start = now();
    check(gaussprop_propagate_with_jacobians(workspace, mean, cov, &moments, &jacobians, &error));
    times[step] = now() - start;
  }

  print_latency(times, steps);
  printf("mean:");
  for (size_t e = 0; e < E; ++e) printf(" %.17g", moments.mean[e]);
  printf("\n");
  gaussprop_workspace_destroy(workspace);
  gaussprop_model_destroy(model);
  return 0;
}
