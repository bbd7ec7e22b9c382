/* A real-time iteration on fatrop (Vanroye et al., 2023). It has no settings, since CasADi
 * generates the whole step for one horizon: see `fatrop_step` in tracking_peers.py. */
#include <string.h>

#include "replan.h"
#include "tracking.h"

static const double* in[replan_SZ_ARG];
static double *out[replan_SZ_RES], reals[replan_SZ_W], plan[LONGEST + 1][P], found[LONGEST + 1][P];
static casadi_int integers[replan_SZ_IW];
static int first;

int start(const double* settings) {
  (void)settings;
  first = 1;
  return replan_sparsity_in(1)[1] != task.horizon;
}

int control(const double measured[E], const double previous[U], const double* reference,
            double controls[U]) {
  const int H = task.horizon;
  if (first) memcpy(plan[1], reference, H * sizeof *plan);
  memcpy(plan[0], measured, E * sizeof(double));
  memcpy(plan[0] + E, previous, U * sizeof(double));
  in[0] = plan[0], in[1] = reference, out[0] = found[0], first = 0;
  if (replan(in, out, integers, reals, 0)) return 1;
  memcpy(controls, found[1] + E, U * sizeof(double));
  memcpy(plan[1], found[2], (H - 1) * sizeof *plan);
  memcpy(plan[H], found[H], sizeof *plan);
  return 0;
}
