#pragma once

#include <vector>

#include "gaussprop/compat_switching.hpp"
#include "gaussprop/switching.hpp"
#include "linalg/dense.hpp"

namespace gaussprop::compat {

/// The arguments of ssmVariationalDensity, checked, and in the library's own conventions.
struct SsmProblem {
  SsmProblem(const SsmParams& params, const SsmData& data);

  SwitchingParameters parameters() const {
    return {means, covs, response, noise_cov, logits, weights, {}};
  }
  Run run() const { return {y, stimulus}; }
  Eigen::Map<const RowMatrix> H(Index lag) const { return {response.data() + lag * D * D, D, D}; }

  /// Sets `invSigma_qz` to each state's precision plus G, and `Sigma_qz` to the inverse of the
  /// symmetric matrix that has its upper triangle. Returns those inverses.
  std::vector<Matrix> condition(const Matrix& G, SsmVariational& result) const;

  Index D, L, T, K;
  double tol;
  Array means, covs, response, noise_cov, logits, weights, stimulus;
  ArrayView y;
  std::vector<Matrix> precisions;
  Matrix noise_precision;
};

/// What the original computes.
SsmVariational literal_density(const SsmProblem& problem);

}  // namespace gaussprop::compat
