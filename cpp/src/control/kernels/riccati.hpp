#pragma once

#include "simd/dispatch.hpp"

// Riccati's recursion for a linear-quadratic problem, in the terms of docs/control-mathematics.md.
//
// Stage k takes the state x_k and the controls u_k to the point s_k+1 = (x_k+1, u_k), which has
// E + U entries. Every row of that width is padded with zeros to `stride`, and a square matrix has
// `stride` rows too.
namespace gaussprop::simd {

struct Stages {
  Index H, E, U, C, stride;
  /// For each stage: F, which is the Jacobian of its point by (x_k, u_k), the transpose of F, the
  /// Hessian of the cost by its point, and a row for the gradient of each of C constraints.
  double *jacobians, *slopes, *hessians, *normals;
};

/// A number for each control (H, U), for its change from the stage before (H, U), and for each
/// constraint (H, C).
struct StageTerms {
  double *controls, *rates, *constraints;
};

/// The optimal step of u_k is feedforward + gains s_k.
struct Policy {
  double* gains;        ///< (H, U, stride).
  double* feedforward;  ///< (H, U).
  /// (H, U, U): L D L' of the Hessian by u_k, with the reciprocals of D on the diagonal.
  double* factors;
  /// Room for three square matrices and C + 2 rows.
  double* scratch;
};

/// The problem is to minimise, over steps of the points, half of each Hessian's quadratic form and
/// of each term's square times its weight, plus the gradients (H, stride) times the steps and each
/// term times its force.
struct Riccati {
  /// Sets the whole policy, and returns what `solve` does. If `reach` (U,) is given, the Hessian is
  /// raised where a control's step would otherwise be longer than that.
  double (*factor)(const Stages& stages, StageTerms weights, const double* gradients,
                   StageTerms forces, const double* reach, Policy policy);

  /// Sets the feedforward for other gradients and forces. Returns the squared Newton decrement,
  /// which is twice what the objective stands to lose.
  double (*solve)(const Stages& stages, const double* gradients, StageTerms forces, Policy policy);

  /// Follows the policy from no step in s_0, and sets the steps of the points (H, stride) and of
  /// the terms. `gaps` (H, stride), if given, are added to the points.
  void (*simulate)(const Stages& stages, Policy policy, const double* gaps, double* steps,
                   StageTerms terms);

  /// Adds `share` times each Hessian times its point's step to the gradients.
  void (*move_gradients)(const Stages& stages, double share, const double* steps,
                         double* gradients);
};

}  // namespace gaussprop::simd
