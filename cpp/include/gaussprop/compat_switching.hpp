#pragma once

#include "gaussprop/array.hpp"

// The conventions of the MATLAB routine ssmVariationalDensity. Arrays are row-major, with MATLAB's
// logical shapes, and their axes of length one may be missing.
namespace gaussprop::compat {

/// The fields of `params`.
struct SsmParams {
  /// (D, D, L), (D, K), (D, D, K) and (D, D).
  ArrayView H, mu_z, invSigma_z, invSigma_eps;
  /// (S, K) and (S, K, K).
  ArrayView omega, W;
  /// Optional: (frames, S), whose rows replace those of `s` at the frames in `u_idx`.
  ArrayView u;
};

/// The fields of `data`.
struct SsmData {
  /// One number each.
  ArrayView D, L, T, K, tol;
  /// (T, D) and (T, S). Rows past T are ignored.
  ArrayView y, s;
  /// Frames, counted from one. Needed only with `u`.
  ArrayView u_idx;
};

struct SsmVariational {
  /// (T, K), (D, D, K), (D, D, K), (D, K, T) and (T, K).
  Array alpha, invSigma_qz, Sigma_qz, mu_qz, q_x;
  /// Whether the corrected sweeps met `tol`. Literal ones throw if they cannot.
  bool converged = true;
};

/// The corrected mean field, or with `literal` the original's numbers, faults included. Throws
/// std::invalid_argument, naming the field and the cause.
SsmVariational ssm_variational_density(const SsmParams& params, const SsmData& data, bool literal);

}  // namespace gaussprop::compat
