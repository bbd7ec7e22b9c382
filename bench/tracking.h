/* A compiled controller for tracking.py. Each is a shared library of its own, with tracking.c. */
#ifndef TRACKING_H
#define TRACKING_H

/* The states, the controls, a point of both, the limits on the state, and the longest horizon. */
enum { E = 6, U = 2, P = E + U, C = 4, LONGEST = 400 };

/* What all controllers are told. `cov` is that of a measurement. */
extern struct Task {
  int horizon;
  double lower[U], upper[U], rate_limits[U], cov[E * E];
  char folder[4000];
} task;

/* Forgets any earlier flight. The controller's own file says what its `settings` are. This and
 * `control` return zero if they succeed. */
int start(const double* settings);

int control(const double measured[E], const double previous[U], const double* reference,
            double controls[U]);

#endif
