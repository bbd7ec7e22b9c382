#pragma once

#include <vector>

#include "switching/response.hpp"
#include "switching/transitions.hpp"

namespace gaussprop::switching {

/// A model as the sampler sees it: z = w + u, where u ~ N(0, Sigma_0) is common to all states (S6).
///
/// In its basis the activity is centred, the noise is white and Sigma_0 is diagonal. After the K
/// states comes one more: the Gaussian with the moments of their mixture.
struct Decomposition {
  /// `given` outlives this.
  explicit Decomposition(const Parameters& given);

  /// The columns of a block: see switching/kernels/sampler.hpp.
  Index block_columns() const { return mixing ? padded(parameters.features) : 1; }

  const Parameters& parameters;
  const Transitions transitions;
  const Response response;
  /// Whether features mix, so that blocks are not diagonal.
  const bool mixing;
  /// Whether Sigma_0 is all of every state's covariance.
  bool tied = false;
  /// To and from the basis, for y and for the activity.
  Matrix whiten, unwhiten, to_basis, from_basis;
  Stack taps, common, means, roots;
  /// Sigma_k - Sigma_0.
  std::vector<Matrix> excess;
  /// The largest mean square of each element of w in any state. It is positive.
  Vector mean_squares;
};

}  // namespace gaussprop::switching
