#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "gaussprop/piece.hpp"

namespace gaussprop::hosts {

/// Gives the memory for the next result, which has this many numbers in this shape.
using NextResult = std::function<double*(const Shape&)>;

/// Computes what PyTorch or JAX asks for. Bad input throws std::invalid_argument.
///
/// The arguments all have the same batch axes. Exported programs hold `words`, so they must keep
/// their meanings. The first is one of these functions:
///
///                   Pieces                                 Arguments          Values
///   propagate       model                                  mean, cov          mean, cov, cross
///   rollout         model, [policy]                        mean, cov,         means, covs
///   expected_cost   model, [policy], cost, [terminal]      controls, params   cost
///
/// Controls and the policy's parameters have no entries where they are not given. The other words:
/// - "noise", "differences", "persistent" and "policy", where those hold.
/// - The name of the covariance's Precision.
/// - "jacobians": the values are followed by each one's derivative by each argument.
/// - "vjp": a cotangent for each value follows the arguments, and the results are the gradients.
void run(std::string_view words, const std::vector<Piece>& pieces,
         const std::vector<ArrayView>& arguments, const NextResult& next_result);

}  // namespace gaussprop::hosts
