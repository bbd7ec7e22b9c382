#pragma once

#include <type_traits>

#include "gaussprop/moments.hpp"
#include "linalg/dense.hpp"

// Pieces hand each other moments packed into one array: a mean (E,), a covariance (E, E) and a
// slope (D, E), row-major. So one piece's result begins with the next one's input. Cotangents and
// gradients are packed alike, and those of covariances are symmetric.
//
// Products here are lazyProduct of plain maps and blocks, which never allocates.
namespace gaussprop::pieces {

using Rows = Eigen::Map<RowMatrix>;
using ConstRows = Eigen::Map<const RowMatrix>;
using Values = Eigen::Map<Vector>;
using ConstValues = Eigen::Map<const Vector>;

constexpr Index gaussian_size(Index dims) { return dims + dims * dims; }
constexpr Index moments_size(Index D, Index E) { return gaussian_size(E) + D * E; }

/// With D = 0 it is a Gaussian alone.
template <class Number>
struct Packed {
  template <class Plain>
  using Map = Eigen::Map<std::conditional_t<std::is_const_v<Number>, const Plain, Plain>>;

  Packed(Number* data, Index E, Index D = 0)
      : mean(data, E), cov(data + E, E, E), slope(data + gaussian_size(E), D, E) {}

  Map<Vector> mean;
  Map<RowMatrix> cov, slope;
};

/// Packed moments of E outputs, as the three arrays of the public interface.
template <class Number>
MomentArrays<Number> unpack(Number* packed, Index E) noexcept {
  return {packed, packed + E, packed + gaussian_size(E)};
}

/// One item of arrays that hold many.
template <class Number>
MomentArrays<Number> item_of(MomentArrays<Number> all, Index item, Index D, Index E) noexcept {
  return {all.mean + item * E, all.cov + item * E * E, all.cross + item * D * E};
}

inline GradientView item_of(GradientView all, Index item, Index D) noexcept {
  return {all.mean + item * D, all.cov + item * D * D};
}

/// The Jacobians of packed moments, whose gradients are the rows of `all`.
inline JacobiansView unpack_jacobians(GradientView all, Index D, Index E) noexcept {
  return {all, item_of(all, E, D), item_of(all, gaussian_size(E), D)};
}

template <class Square>
void symmetrise(Square&& square) noexcept {
  for (Index i = 0; i < square.rows(); ++i) {
    for (Index j = 0; j < i; ++j) {
      square(i, j) = square(j, i) = 0.5 * square(i, j) + 0.5 * square(j, i);
    }
  }
}

}  // namespace gaussprop::pieces
