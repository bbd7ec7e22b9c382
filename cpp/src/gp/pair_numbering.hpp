#pragma once

#include <algorithm>
#include <utility>

#include "gaussprop/array.hpp"

// The numbering of the pairs (i, j), j <= i, of E outputs. It goes along each diagonal of the
// covariance in turn, so the pair (i, i) has the number i, and pairs of different outputs follow.
namespace gaussprop::gp {

constexpr Index pair_count(Index E) { return E * (E + 1) / 2; }

/// The outputs may be in either order.
constexpr Index pair_number(Index i, Index j, Index E) {
  const Index diagonal = std::max(i, j) - std::min(i, j);
  return pair_count(E) - pair_count(E - diagonal) + std::min(i, j);
}

constexpr std::pair<Index, Index> pair_outputs(Index number, Index E) {
  Index diagonal = 0;
  for (; number >= E - diagonal; ++diagonal) number -= E - diagonal;
  return {number + diagonal, number};
}

}  // namespace gaussprop::gp
