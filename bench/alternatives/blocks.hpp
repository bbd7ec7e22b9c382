#pragma once

#include <Eigen/Core>

#include "linalg/block.hpp"
#include "platform/denormals.hpp"

// The kernels' matrices, as Eigen's.
namespace gaussprop::simd {

template <class AnyBlock>
auto map(AnyBlock a) {
  return Eigen::MatrixXd::Map(a.data, a.rows, a.cols, Eigen::OuterStride<>(a.stride));
}

}  // namespace gaussprop::simd
