/* realtime MODEL MEAN VARIANCE: times each call at that mean in every input, with that variance
 * times I. For propagation and then for Jacobians, it prints the median and 99th percentile, and
 * the median of the plain loop, in microseconds. The two take turns, to see the same machine. */
#include <gaussprop/gaussprop.h>
#include <stdio.h>
#include <stdlib.h>

#include "../examples/embed/latency.h"

enum { CALLS = 4000, TURN = 200, MOST = 16 };

static double mean[MOST], cov[MOST * MOST], out[9][MOST * MOST * MOST * MOST], times[2][CALLS];

int main(int argc, char** argv) {
  gaussprop_model* model;
  gaussprop_workspace* workspaces[2];
  if (argc != 4 || gaussprop_model_load(argv[1], &model, NULL) ||
      gaussprop_workspace_create(model, 0, &workspaces[0], NULL) ||
      gaussprop_workspace_create(model, GAUSSPROP_NO_SHORTCUTS, &workspaces[1], NULL)) {
    return 1;
  }
  const size_t D = gaussprop_model_inputs(model);
  if (D > MOST || gaussprop_model_outputs(model) > MOST) return 1;
  for (size_t d = 0; d < D; ++d) {
    mean[d] = atof(argv[2]);
    cov[d * D + d] = atof(argv[3]);
  }
  const gaussprop_moments moments = {out[0], out[1], out[2]};
  const gaussprop_jacobians jacobians = {out[3], out[4], out[5], out[6], out[7], out[8]};

  for (int derivatives = 0; derivatives < 2; ++derivatives) {
    for (int call = 0; call < 2 * CALLS; ++call) {
      const int plain = call / TURN % 2;
      gaussprop_workspace* work = workspaces[plain];
      const double start = now();
      const gaussprop_status status =
          derivatives
              ? gaussprop_propagate_with_jacobians(work, mean, cov, &moments, &jacobians, NULL)
              : gaussprop_propagate(work, mean, cov, &moments, NULL);
      times[plain][call / (2 * TURN) * TURN + call % TURN] = 1e6 * (now() - start);
      if (status != GAUSSPROP_OK) return 1;
    }
    printf("%f %f %f\n", percentile(times[0], CALLS, 0.5), percentile(times[0], CALLS, 0.99),
           percentile(times[1], CALLS, 0.5));
  }
  return 0;
}
