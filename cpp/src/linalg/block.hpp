#pragma once

#include "simd/dispatch.hpp"

// Matrices as they are passed to kernels, which must not share Eigen's types with other code.
namespace gaussprop::simd {

/// A column-major matrix that the caller owns, with `stride` doubles from column to column.
struct Block {
  double* data;
  Index rows, cols, stride;
};

struct ConstBlock {
  const double* data;
  Index rows, cols, stride;
};

/// Whether op(a) is a or its transpose.
enum class Op { plain, transposed };

}  // namespace gaussprop::simd
